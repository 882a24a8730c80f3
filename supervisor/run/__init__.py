"""One run: the iteration loop, its escalations and STATE.md."""

"""Working a run: its state, the pure machine that moves it, and the runner that does what the machine asks."""

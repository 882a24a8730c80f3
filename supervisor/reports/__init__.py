"""A run in words: the page of an escalation, STATE.md, logs and notifications."""

"""Judging the work: running the checks, and deciding whether a pass can be believed."""

"""Confines a run's commands: with bubblewrap, or with a wrapper that the goal names."""

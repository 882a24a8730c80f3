"""What touches the workspace: child processes, checkpoints and the masking of secrets."""

"""From goal.yaml to a validated Goal."""

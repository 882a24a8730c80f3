"""Give an agent a goal and a check, and walk away."""

"""Child processes: one executor for them all, the keeper that ends them, and the masking of what they print."""

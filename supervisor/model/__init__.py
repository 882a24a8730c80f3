"""The plain values that all packages share."""

"""The JSON API under /api, for other programs."""

"""From a paragraph to a plan, and trying any plan's checks before the night."""

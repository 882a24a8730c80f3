"""Plans and races: runs whose work is done by child runs."""

"""The judge: put a tree on a bench, run a check, remember the result, and say what the results prove."""

"""Shows saved results to people and to other programs."""

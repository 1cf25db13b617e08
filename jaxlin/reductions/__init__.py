"""A smaller problem with the same optimum, or one near it, and the way back."""

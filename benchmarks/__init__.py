"""Time jaxlin beside its peers, at the same accuracy."""

"""Tree values, traversals and splits."""

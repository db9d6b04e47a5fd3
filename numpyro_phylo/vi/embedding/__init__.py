"""A guide whose trees are decoded from points."""

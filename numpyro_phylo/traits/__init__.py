"""Traits that evolve along a tree, and their ancestral values."""

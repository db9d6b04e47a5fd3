"""Variational inference over trees: a guide, its objectives, and importance weights."""

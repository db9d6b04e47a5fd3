"""Phylogenetic trees as NumPyro random variables."""

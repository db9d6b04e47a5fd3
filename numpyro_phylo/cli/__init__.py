"""The `numpyro-phylo` command, and its report."""

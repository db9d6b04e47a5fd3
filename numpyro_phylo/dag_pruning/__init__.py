"""Generalized and top pruning: likelihoods of all the trees of a subsplit DAG at once."""

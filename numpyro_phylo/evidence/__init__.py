"""Marginal likelihoods and Bayes factors."""

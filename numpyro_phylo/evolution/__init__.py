"""Substitution and site-rate models."""

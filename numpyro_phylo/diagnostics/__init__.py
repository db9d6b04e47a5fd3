"""Summaries of sampled trees, and conversion to ArviZ."""

"""Populations through time: their sizes, and their births and deaths."""

"""Figures. Each takes `ax` and returns it, and matplotlib loads on first use."""

"""Sampling until the diagnostics are met, with checkpoints."""

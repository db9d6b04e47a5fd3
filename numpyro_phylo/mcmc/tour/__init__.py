"""Compiled moves on the surrogate, made where a focal branch is as it tours the tree."""

"""Alphabets, alignments and site patterns."""

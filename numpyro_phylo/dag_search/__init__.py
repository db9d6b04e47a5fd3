"""Searching for a subsplit DAG that holds the posterior."""

"""Subsplit DAGs, and the distributions over topologies that they carry."""

"""The error raised for faulty data."""


class InputError(ValueError):
    """An alignment, a tree or a list of names that cannot be used as given."""

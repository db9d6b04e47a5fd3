"""What the likelihood is differentiated in."""

from typing import Any, NamedTuple


class Process(NamedTuple):
    """A mixture of Markov chains on the branches of a tree."""

    transition: Any  # (branches, categories, states, states), from the parent's state by row
    freqs: Any  # (states,), at the root
    category_weights: Any  # (categories,)

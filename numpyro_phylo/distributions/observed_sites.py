"""What the distributions of alignments ask of a value."""

from typing import Any

import numpy as np
from numpyro.distributions import constraints

from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.errors import InputError


class AlignmentColumn(constraints.ParameterFreeConstraint):
    is_discrete = True
    event_dim = 1

    def __call__(self, value: Any) -> Any:
        if isinstance(value, Alignment):
            return np.ones(value.num_sites, dtype=bool)
        return (value >= 0).all(axis=-1)


def checked_shape(value: Any, expected: tuple[int, ...]) -> tuple[int, ...]:
    """The value's shape, if it ends in (sites, taxa) as expected."""
    shape, is_named = np.shape(value), isinstance(value, Alignment)
    if len(shape) < 2 or not (is_named or shape[-1] == expected[-1]):
        raise InputError(f"Expected codes of shape (sites, taxa) = {expected}, not {shape}.")
    if expected[-2] not in (1, shape[-2]):
        source = value.source if is_named else "the alignment"
        raise InputError(f"{source} has {shape[-2]} sites, but num_sites is {expected[-2]}.")
    return shape

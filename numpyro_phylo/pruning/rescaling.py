"""Keeping messages in range, by powers of two so that no digit is lost.

A branch mixes the states, which keeps their values close enough to share an exponent. Nothing
mixes them among the children of a polytomy, so there each state has an exponent of its own.
"""

from typing import Any

from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.compiled.memory import filled
from numpyro_phylo.compiled.vectors import (
    exponent,
    if_positive,
    max_rows,
    maximum,
    minimum,
    power_of_two,
)
from numpyro_phylo.pruning import blocks

NO_EXPONENT = -1e300


@inlined
def relative_unit(shift: Any, top: Any) -> Any:
    """2^(shift - top). Only what has the value zero lies above `top`, and it must stay finite."""
    return power_of_two(minimum(maximum(shift - top, -1023.0), 500.0))


@compiled
def rescale(message: Any, factors: Any, exponents: Any, tiles: int, columns: int) -> None:
    """Bring each pattern near one, and add what was taken out to its exponent."""
    blocks.fill(factors, columns, 0.0)
    blocks.add_state_sums(factors, message, tiles, columns)
    for c in range(columns):
        shift = if_positive(factors[c], exponent(factors[c]), 0.0)
        exponents[c] += shift
        factors[c] = power_of_two(0.0 - shift)
    blocks.scale(message, factors, tiles, columns)


@compiled
def rescale_states(message: Any, factors: Any, shifts: Any, size: int) -> None:
    """The same for each state of each pattern. All three arguments are blocks."""
    for i in range(size):
        shift = if_positive(message[i], exponent(message[i]), 0.0)
        shifts[i] += shift
        factors[i] = power_of_two(0.0 - shift)
        message[i] *= factors[i]


@compiled
def share_exponents(
    message: Any, factors: Any, shifts: Any, exponents: Any, tiles: int, columns: int
) -> None:
    """Follow `rescale_states` by giving each pattern the exponent of its largest state."""
    for c in range(columns):
        top = filled(exponents, NO_EXPONENT)
        for i in range(c, tiles * columns, columns):
            top = maximum(top, max_rows(if_positive(message[i], shifts[i], NO_EXPONENT)))
        top = if_positive(top - NO_EXPONENT, top, 0.0)
        exponents[c] += top
        for i in range(c, tiles * columns, columns):
            unit = relative_unit(shifts[i], top)
            factors[i] *= unit
            message[i] *= unit

"""The site patterns of observed data, in the order of some taxa."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from numpyro_phylo.compiled.arrays import is_concrete
from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.alphabet import default_alphabet
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.patterns import SitePatterns
from numpyro_phylo.data.taxa import match_taxa


def patterns_of(value: Any, taxa: tuple[str, ...], source: str, num_states: int) -> SitePatterns:
    """Of an `Alignment` or an array of codes. `source` names what the taxa belong to."""
    if not isinstance(value, Alignment):
        alphabet = default_alphabet(num_states)
        if not is_concrete(value):
            # Compiled code has no bounds checks. A code that this changes has probability zero.
            last = np.int32(len(alphabet.symbols) - 1)
            codes = jnp.clip(value, 0, last).astype(alphabet.dtype)
            return SitePatterns(codes.T, alphabet.allowed, np.arange(len(value), dtype="i4"))
        value = Alignment(taxa, value, alphabet)
    if value.alphabet.num_states != num_states:
        raise InputError(
            f"{value.source} has {value.alphabet.num_states} states ({value.alphabet.name}), "
            f"but the substitution model has {num_states}. Use a model for these data, or "
            "read them with another alphabet."
        )
    if value.taxa == taxa:
        return value.patterns
    rows = match_taxa(taxa, source, value.taxa, value.source)
    return value.patterns._replace(codes=value.patterns.codes[rows])

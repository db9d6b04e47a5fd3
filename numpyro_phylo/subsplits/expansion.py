"""Finding every division of a known clade into two known clades, as CCD0 needs."""

from collections.abc import Iterator

import numpy as np

from numpyro_phylo.subsplits.keys import KeyIndex, taxon_keys
from numpyro_phylo.subsplits.tables import Contexts, Tables

#: The most pairs of clades that are compared.
MAX_PAIRS = 1_000_000_000

_PAIRS_AT_ONCE = 200_000
_MAX_SIEVE_BITS = 25


def expand(tables: Tables) -> Tables:
    """The tables on the same clades, with all their subsplits, and a context for each clade."""
    # One side of a subsplit has the whole clade's first taxon, so only such pairs need be tried.
    first_taxon = tables.over_clades(np.arange(tables.num_taxa), np.minimum)
    counts = np.bincount(first_taxon)
    if (num_pairs := int((counts * (counts - 1) // 2).sum())) > MAX_PAIRS:
        raise ValueError(
            f"CCD0 would compare {num_pairs:,} pairs among these {len(tables.sizes):,} clades, and "
            f'the limit is {MAX_PAIRS:,}. Use fewer trees, or estimator="ccd1".'
        )
    keys = tables.over_clades(taxon_keys(tables.num_taxa))
    index = KeyIndex.of(keys)
    # A few bits of one word rule out nearly every pair.
    num_bits = min(len(keys).bit_length() + 7, _MAX_SIEVE_BITS)
    word, mask = keys[:, 1].astype(np.intp), 2**num_bits - 1
    sieve = np.zeros(mask + 1, bool)
    sieve[word & mask] = True

    found = []
    for group in np.split(np.argsort(first_taxon, kind="stable"), counts.cumsum()[:-1]):
        for wholes, parts in _blocks(group):
            passed = np.flatnonzero(sieve.take((word[wholes, None] - word[parts]) & mask))
            whole, part = wholes[passed // len(parts)], parts[passed % len(parts)]
            rest = index.find(keys[whole] - keys[part])
            found.append(np.stack([whole, part, rest], axis=1, dtype=np.int32)[rest >= 0])
    triples = np.concatenate(found)
    triples = triples[np.argsort(triples[:, 0], kind="stable")]
    subsplits = np.sort(triples[:, 1:], axis=1)
    contexts = Contexts.of_clades(subsplits, len(keys))
    numbers = np.arange(len(subsplits), dtype=np.int32)
    return Tables(tables.sizes, subsplits, contexts, triples[:, 0], numbers)


def _blocks(group: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A few clades at a time, with those that are no later, and so no larger."""
    step = max(_PAIRS_AT_ONCE // len(group), 1)
    for start in range(0, len(group), step):
        yield group[start : start + step], group[: start + step]

"""Distances between sequences."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.patterns import SitePatterns

_CELLS_AT_ONCE = 2**22


def pairwise_distances(alignment: Alignment) -> np.ndarray:
    """Substitutions per site between each two taxa, if all changes are as likely (Jukes-Cantor).

    A site counts for a pair if both have a known state. A pair with no such site gets the mean of
    the others, and one that looks unrelated gets the distance of one match more than chance.

    >>> pairwise_distances(Alignment.from_sequences({"a": "ACGTA", "b": "ACGAN"})).round(2)
    array([[0. , 0.3],
           [0.3, 0. ]])
    """
    patterns = alignment.patterns
    return distances_over([(patterns, np.bincount(patterns.pattern_of_site))], len(alignment.taxa))


def distances_over(parts: Iterable[tuple[SitePatterns, Any]], num_taxa: int) -> np.ndarray:
    """Of weighted patterns, whose alphabets may differ."""
    shared, same, by_chance = np.zeros((3, num_taxa, num_taxa))
    for (codes, allowed, _), weights in parts:
        step, num_states = max(_CELLS_AT_ONCE // num_taxa, 1), allowed.shape[1]
        for first in range(0, len(weights), step):
            some, roots = codes[:, first : first + step], np.sqrt(weights[first : first + step])
            known = _products((some < num_states) * roots)
            shared, by_chance = shared + known, by_chance + known / num_states
            same += sum(_products((some == state) * roots) for state in range(num_states))
    is_compared = shared > 0
    most, excess = (shared - by_chance)[is_compared], (same - by_chance)[is_compared]
    lowest = np.minimum(0.5, 1 / most)
    found = -most / shared[is_compared] * np.log(np.clip(excess / most, lowest, 1.0))
    distances = np.full_like(shared, found.mean() if len(found) else 0.0)
    distances[is_compared] = abs(found)
    np.fill_diagonal(distances, 0.0)
    return distances


def _products(rows: np.ndarray) -> np.ndarray:
    return rows @ rows.T

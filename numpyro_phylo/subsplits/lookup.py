"""A DAG's tables, arranged for compiled code to search."""

from typing import Any, NamedTuple

import numpy as np

from numpyro_phylo.subsplits.tables import Tables


class Lookup(NamedTuple):
    starts: Any  # (contexts + 1,): where the choices of each begin. They are in order of subsplit.
    subsplit: Any  # (choices,)
    sides: Any  # (subsplits, 2): clades, the lower number first.
    below: Any  # (subsplits, 2): their contexts.
    whole: Any  # (subsplits,): the clade that it divides.
    pair_starts: Any  # (clades + 1,): where the subsplits begin that have each for a second side.
    pair_first: Any  # (subsplits,): in that order, the first side
    pair_subsplit: Any  # and the subsplit.

    @classmethod
    def of(cls, tables: Tables) -> Lookup:
        sides, whole = tables.subsplits, np.zeros(len(tables.subsplits))
        whole[tables.subsplit] = tables.contexts.clade[tables.context]
        order = np.lexsort(sides.T)
        pair_starts = np.searchsorted(sides[order, 1], np.arange(len(tables.sizes) + 1))
        choices = tables.starts(), tables.subsplit
        fields = *choices, sides, tables.contexts.below, whole, pair_starts, sides[order, 0], order
        return cls(*(np.asarray(field, np.int32) for field in fields))

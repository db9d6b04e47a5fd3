"""The one form of every subsplit DAG: contexts, each with a table of choices.

A *clade* is a set of taxa, and a *subsplit* is a pair of disjoint clades. A *context* is a clade
that is about to be divided, alone (CCD0, CCD1) or as one side of a given subsplit (CCD2, SBN). A
*choice* divides a context by a subsplit, and leads to the two contexts below it. A rooted tree is a
choice for the root context and for each context reached from there.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Contexts(NamedTuple):
    """Contexts in order of clade. The first are the taxa, and the last is the root."""

    clade: np.ndarray  # (contexts,)
    above: np.ndarray  # (contexts,): the subsplit that it is a side of, or -1 if any will do.
    below: np.ndarray  # (subsplits, 2): the context of each side.

    @classmethod
    def of_clades(cls, subsplits: np.ndarray, num_clades: int) -> Contexts:
        return cls(np.arange(num_clades), np.full(num_clades, -1), subsplits)

    @classmethod
    def of_sides(cls, subsplits: np.ndarray, num_clades: int, num_taxa: int) -> Contexts:
        sides = subsplits.ravel()
        (inner,) = np.nonzero(sides >= num_taxa)
        inner = inner[np.argsort(sides[inner], kind="stable")]
        below = sides.copy()
        below[inner] = num_taxa + np.arange(len(inner))
        clade = np.r_[:num_taxa, sides[inner], num_clades - 1].astype(np.int32)
        above = np.r_[np.full(num_taxa, -1), inner // 2, -1].astype(np.int32)
        return cls(clade, above, below.reshape(-1, 2))


class Level(NamedTuple):
    """The contexts whose clades have one size, none of which lies below another."""

    contexts: slice
    choices: slice
    starts: np.ndarray  # Where the choices of each context begin, among those of the level.


class Tables(NamedTuple):
    """Clades are in order of size, with the taxa first. Choices are in order of context."""

    sizes: np.ndarray  # (clades,)
    subsplits: np.ndarray  # (subsplits, 2): clades.
    contexts: Contexts
    context: np.ndarray  # (choices,)
    subsplit: np.ndarray  # (choices,)

    @property
    def num_taxa(self) -> int:
        return int(self.sizes[-1])

    def starts(self) -> np.ndarray:
        """Where the choices of each context begin, and then their total."""
        return np.r_[0, np.bincount(self.context).cumsum()]

    def children(self, choices: slice | np.ndarray) -> np.ndarray:
        """Shape (choices, 2): the contexts below."""
        return self.contexts.below[self.subsplit[choices]]

    def levels(self) -> list[Level]:
        """From the smallest clades that can be divided up to the root."""
        starts = self.starts()
        return [
            Level(slice(a, b), slice(starts[a], starts[b]), starts[a:b] - starts[a])
            for a, b in _runs(self.sizes[self.contexts.clade])[1:]
        ]

    def fold(
        self, values: np.ndarray, step: Callable[[Level, np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Fill in a value for each context, from those on either side of each of its choices."""
        for level in self.levels():
            values[level.contexts] = step(level, *values[self.children(level.choices).T])
        return values

    def over_clades(self, of_taxa: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """For each clade, the values of its taxa combined."""
        values = np.zeros((len(self.sizes), *of_taxa.shape[1:]), of_taxa.dtype)
        values[: self.num_taxa] = of_taxa
        halves = self._halves()
        for a, b in _runs(self.sizes)[1:]:
            values[a:b] = combine(*values[halves[a:b].T])
        return values

    def members(self, clades: np.ndarray) -> list[np.ndarray]:
        """The taxa of each of these clades."""
        halves, sizes = self._halves(), self.sizes[clades]
        taxa, stops = np.empty(sizes.sum(), np.int32), sizes.cumsum()
        places = stops - sizes
        while len(clades):
            is_taxon = clades < self.num_taxa
            taxa[places[is_taxon]] = clades[is_taxon]
            (left, right), places = halves[clades[~is_taxon]].T, places[~is_taxon]
            clades, places = np.r_[left, right], np.r_[places, places + self.sizes[left]]
        return np.split(taxa, stops)[:-1]

    def _halves(self) -> np.ndarray:
        """Any one subsplit of each clade."""
        halves, inner = np.zeros((len(self.sizes), 2), np.int32), slice(self.num_taxa, None)
        first_choices = self.starts()[:-1][inner]
        halves[self.contexts.clade[inner]] = self.subsplits[self.subsplit[first_choices]]
        return halves


def _runs(values: np.ndarray) -> list[tuple[int, int]]:
    return list(pairwise([0, *(np.flatnonzero(np.diff(values)) + 1).tolist(), len(values)]))

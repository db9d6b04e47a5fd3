"""The posterior probability of whole topologies, and of named clades."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np

from numpyro_phylo.diagnostics.node_statistics import Spread
from numpyro_phylo.diagnostics.posterior import Draws, Posterior
from numpyro_phylo.diagnostics.split_checks import indicator_ess
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree


class CredibleSet(NamedTuple):
    trees: Tree  # The first draw of each topology, the most probable first.
    probabilities: np.ndarray


def credible_set(draws: Draws, level: float = 0.95, *, rooted: bool | None = None) -> CredibleSet:
    """The fewest topologies that make up this share of the draws.

    Where most were drawn just once, the posterior's own set is far larger.

    >>> from numpyro_phylo import parse_newick
    >>> trees = map(parse_newick, ["(a,c,(b,d));", "(a,b,(c,d));", "(b,a,(d,c));", "(a,d,(b,c));"])
    >>> credible_set(trees, 0.7).probabilities.tolist()
    [0.5, 0.25]
    """
    if not 0 < level <= 1:
        raise ValueError(f"level must be above 0 and at most 1, found {level}.")
    splits = Posterior.of(draws).splits(rooted=rooted)
    first, topology = splits.topologies
    counts = np.bincount(topology)
    order = np.lexsort((first, -counts))
    kept = order[: np.searchsorted(counts[order].cumsum() / len(topology), level) + 1]
    return CredibleSet(splits.trees[first[kept]], counts[kept] / len(topology))


class CladeSummary(NamedTuple):
    """Ages are those of the taxa's most recent common ancestor, whether or not they are a clade."""

    probability: float
    error: float  # Its Monte Carlo standard error.
    height: Spread | None
    date: Spread | None


def clade_summary(draws: Draws, names: Iterable[str]) -> CladeSummary:
    """The probability that these taxa are a clade and, in dated trees, their ancestor's age."""
    trees, names = Posterior.of(draws).trees, [names] if isinstance(names, str) else list(names)
    has_clade = np.asarray(trees.has_clade(names))
    share, error = float(has_clade.mean()), 0.0
    if 0 < share < 1 and has_clade.shape[1] > 1:
        error = float(np.sqrt(share * (1 - share) / indicator_ess(has_clade)))
    if not isinstance(trees, TimeTree):
        return CladeSummary(share, error, None, None)
    with jax.enable_x64(True):
        height = Spread(*map(float, Spread.of(np.ravel(trees.mrca_height(names)))))
    return CladeSummary(share, error, height, height.before(trees.present))

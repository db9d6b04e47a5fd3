"""Exact sums and maxima over all the trees of a DAG, each in one pass."""

import numpy as np

from numpyro_phylo.subsplits.keys import KeyIndex, taxon_keys
from numpyro_phylo.subsplits.tables import Level, Tables


def count_topologies(tables: Tables, all_rootings: bool) -> int:
    """With `all_rootings`, the tables must hold every rooting of the trees that they came from."""

    def count(level: Level, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.add.reduceat(left * right, level.starts)

    counts = tables.fold(np.ones(len(tables.contexts.clade), object), count)
    if not all_rootings:
        return counts[-1]
    # A rooting needs the four clades around each inner branch to have been seen together, except
    # at the root. So a tree that has a rooting on a taxon has all 2n - 3, and any other has one.
    at_root = tables.children(tables.context == tables.context[-1])
    (on_first_taxon,) = at_root[at_root[:, 0] == 0, 1]
    return counts[-1] - (2 * tables.num_taxa - 4) * counts[on_first_taxon]


def best_choices(tables: Tables, log_probs: np.ndarray) -> np.ndarray:
    """For each context but the taxa, the choice that begins its most probable subtree."""
    best = []

    def maximum(level: Level, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        scores = log_probs[level.choices] + left + right
        order = np.lexsort((-scores, tables.context[level.choices]))[level.starts]
        best.append(level.choices.start + order)
        return scores[order]

    tables.fold(np.zeros(len(tables.contexts.clade)), maximum)
    return np.concatenate(best)


def choice_probabilities(tables: Tables, log_probs: np.ndarray) -> np.ndarray:
    """The probability that a rooted tree makes each choice."""
    reached, made = np.zeros(len(tables.contexts.clade)), np.exp(log_probs)
    reached[-1] = 1.0
    for level in reversed(tables.levels()):
        made[level.choices] *= reached[tables.context[level.choices]]
        np.add.at(reached, tables.children(level.choices).ravel(), made[level.choices].repeat(2))
    return made


def entropy(tables: Tables, log_probs: np.ndarray) -> float:
    """That of the rooted trees, in nats."""
    made = choice_probabilities(tables, log_probs)
    return abs(float(made @ np.where(made > 0, log_probs, 0.0)))


def clade_probabilities(tables: Tables, log_probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The non-trivial clades, and the probability that a rooted tree has each."""
    clades = np.arange(tables.num_taxa, len(tables.sizes) - 1)
    return clades, _sum_over_sides(tables, choice_probabilities(tables, log_probs))[clades]


def split_probabilities(tables: Tables, log_probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A side of each non-trivial split, and the probability that a tree has it, however rooted."""
    made = choice_probabilities(tables, log_probs)
    made[tables.context == tables.context[-1]] /= 2  # The root's two branches are one split.
    keys = tables.over_clades(taxon_keys(tables.num_taxa))
    clades, other_side = np.arange(len(keys)), KeyIndex.of(keys).find(keys[-1] - keys)
    side = np.where(other_side < 0, clades, np.minimum(clades, other_side))
    clades = clades[(side == clades) & (tables.sizes > 1) & (tables.sizes < tables.num_taxa - 1)]
    return clades, np.bincount(side, _sum_over_sides(tables, made))[clades]


def _sum_over_sides(tables: Tables, of_choices: np.ndarray) -> np.ndarray:
    sides = tables.subsplits[tables.subsplit].ravel()
    return np.bincount(sides, of_choices.repeat(2), len(tables.sizes))

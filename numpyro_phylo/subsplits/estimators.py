"""Estimating the probability of each choice from a sample of trees.

CCD0 is that of Berling et al. (2025) and CCD1 that of Larget (2013). CCD2, the simple average and
EM are those of Zhang and Matsen (2018).
"""

import jax
import numpy as np

from numpyro_phylo.subsplits.census import Census
from numpyro_phylo.subsplits.expansion import expand
from numpyro_phylo.subsplits.layout import Kinds, take
from numpyro_phylo.subsplits.lookup import Lookup
from numpyro_phylo.subsplits.tables import Level, Tables

# EM drives some counts towards zero. They stop here, so that every tree of the DAG stays possible.
_LEAST_COUNT = 1e-300


def frequencies(census: Census) -> np.ndarray:
    """CCD1 or CCD2, as the contexts have it: how often each choice is made in its context."""
    return _conditionals(census.tables, census.counts(census.weights[:, None]))


def ccd0(census: Census) -> tuple[Tables, np.ndarray]:
    """Make a tree's probability proportional to the product of its clades' frequencies."""
    counts = np.bincount(census.tables.context, census.counts(census.weights[:, None]))
    log_frequencies = np.log(np.maximum(counts, _LEAST_COUNT))
    tables = expand(census.tables)
    log_probs = np.empty(len(tables.context))

    def log_sum(level: Level, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        totals = np.logaddexp.reduceat(left + right, level.starts)
        rows = tables.context[level.choices] - level.contexts.start
        log_probs[level.choices] = left + right - totals[rows]
        return log_frequencies[level.contexts] + totals

    tables.fold(np.zeros(len(counts)), log_sum)
    return tables, log_probs


def simple_average(census: Census) -> np.ndarray:
    """Count all rootings of a tree equally."""
    return _conditionals(census.tables, _average_counts(census))


def expectation_maximisation(
    census: Census, alpha: float, max_iterations: int, tolerance: float
) -> np.ndarray:
    """Count each rooting by its share of the tree's probability, until the score stops rising.

    The score is the mean log probability, plus `alpha` times the simple average's counts times the
    log probabilities of their choices.
    """
    average, lookup = _average_counts(census), Lookup.of(census.tables)
    log_probs, last_score = _conditionals(census.tables, average), -np.inf
    for _ in range(max_iterations):
        score, counts = _expected_counts(census, lookup, log_probs)
        score += alpha * average @ log_probs
        log_probs = _conditionals(census.tables, counts + alpha * average)
        if score - last_score < tolerance:
            break
        last_score = score
    return log_probs


def _conditionals(tables: Tables, counts: np.ndarray) -> np.ndarray:
    counts = np.maximum(counts, _LEAST_COUNT)
    return np.log(counts / np.bincount(tables.context, counts)[tables.context])


def _average_counts(census: Census) -> np.ndarray:
    num_taxa, ones = census.tables.num_taxa, np.ones_like(census.sizes)
    # A clade of k taxa has 2k - 1 branches, with its own.
    within = 2 * census.sizes - 1
    beyond = np.maximum(2 * (num_taxa - take(census.sizes, census.parent)) - 1, 0)
    rootings = Kinds(down=beyond, root=ones, root_down=ones, root_up=ones, across=within, up=within)
    return census.counts(np.hstack(rootings) * (census.weights[:, None] / (2 * num_taxa - 3)))


def _expected_counts(
    census: Census, lookup: Lookup, log_probs: np.ndarray
) -> tuple[float, np.ndarray]:
    """The derivative of log P(tree) in a choice's log probability is how often it is made."""
    from numpyro_phylo.subsplits.scoring import Options, score_and_pull  # Loads Numba.

    options = Options(all_rootings=True, is_normalised=True)
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        scores, counts = score_and_pull(lookup, log_probs, census.parent, census.weights, options)
    return census.weights @ np.asarray(scores.log_probs), np.asarray(counts)

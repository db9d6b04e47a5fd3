"""Effective sample sizes of topologies (Magee, Karcher, Matsen and Minin 2024)."""

from typing import Literal, get_args

import numpy as np
from scipy import fft

from numpyro_phylo.diagnostics.distances import Distances
from numpyro_phylo.diagnostics.posterior import Draws, Posterior
from numpyro_phylo.trees.splits import Splits
from numpyro_phylo.trees.tree import Tree

Method = Literal["frechet", "median_pseudo", "min_pseudo"]

#: Chains of up to this many draws use every lag and every reference tree.
MAX_EXACT_DRAWS = 5_000

_MIN_OVERLAP = 6
FEWEST_DRAWS = _MIN_OVERLAP + 1
_MIN_REFERENCES = 250


def tree_ess(trees: Draws, method: Method = "frechet", *, rooted: bool | None = None) -> float:
    """How many independent topologies would estimate split probabilities as well as these do.

    Several chains give the sum of their sizes, which does not show whether they agree. A chain that
    never changes its topology gives 1: nothing in it tells a certain tree from a stuck sampler.

    Above 5,000 draws every draw is still used, but the Fréchet correlation is interpolated between
    a few hundred lags, and the pseudo-ESS takes some of the draws as references.

    :param trees: one chain in the order drawn, a batch of shape (chains, draws), or a run.
    :param method: "frechet" for the Fréchet correlation ESS, or the median ("median_pseudo") or
        least ("min_pseudo") ESS of the Robinson-Foulds distance to a draw, over the draws.
    :param rooted: whether roots count. By default they do for dated trees.

    >>> from numpyro_phylo import parse_newick
    >>> quartets = {"1": "(a,b,(c,d));", "2": "(a,c,(b,d));", "3": "(a,d,(b,c));"}
    >>> round(tree_ess(parse_newick(quartets[i]) for i in "11112222111333311122"), 4)
    9.1049
    """
    if method not in get_args(Method):
        raise ValueError(f"method must be in {get_args(Method)}, found {method!r}.")
    posterior = Posterior.of(trees)
    shape = trees.batch_shape if isinstance(trees, Tree) else posterior.shape
    if len(shape) not in (1, 2) or shape[-1] < FEWEST_DRAWS or 0 in shape:
        raise ValueError(
            "Expected trees of shape (draws,) or (chains, draws), with at least "
            f"{FEWEST_DRAWS} draws, found {shape}."
        )
    return total_ess(posterior.splits(rooted=rooted), posterior.shape[0], method)


def total_ess(splits: Splits, num_chains: int, method: Method) -> float:
    chains = chain_rows(len(splits.trees), num_chains)
    return sum(_chain_ess(Distances(splits, chain), method) for chain in chains)


def chain_rows(total: int, num_chains: int) -> list[slice]:
    size = total // num_chains
    return [slice(start, start + size) for start in range(0, total, size)]


def _chain_ess(distances: Distances, method: Method) -> float:
    if distances.num_topologies == 1:
        return 1.0
    if method == "frechet":
        return float(_ess(_frechet_correlations(distances), len(distances.topology)))
    sizes = _pseudo_sizes(distances)
    return float(np.median(sizes) if method == "median_pseudo" else sizes.min())


def _ess(correlations: np.ndarray, num_draws: int) -> np.ndarray:
    """By Geyer's initial monotone sequence, from the correlations at lags 0, 1, ..."""
    stop = (num_draws - _MIN_OVERLAP + 1) // 2 * 2
    pairs = correlations[..., 0:stop:2] + correlations[..., 1:stop:2]
    time = 2 * np.maximum(np.minimum.accumulate(pairs, axis=-1), 0.0).sum(axis=-1) - 1
    return num_draws / np.where(time > 1e-9, time, 1.0)


def _frechet_correlations(distances: Distances) -> np.ndarray:
    """At each lag s, (V(first n - s) + V(last n - s) - mean d(t, t + s)²) / (2 √(V V)).

    V is half the mean squared distance between two draws. All pairs of draws lie at some lag, so
    one pass over the lags gives everything. Each lag that is used stands for those nearest to it.
    """
    num_draws = len(distances.topology)
    lags = _lags(num_draws)
    widths = np.diff(np.r_[0.5, (lags[:-1] + lags[1:]) / 2, num_draws - 0.5])
    to_earlier, to_later, num_pairs = np.zeros((3, num_draws))
    mean_squares = np.empty(len(lags))
    for i, (lag, width) in enumerate(zip(lags.tolist(), widths.tolist(), strict=True)):
        squares = distances.at_lag(lag) ** 2
        mean_squares[i] = squares.mean()
        to_earlier[lag:] += width * squares
        to_later[:-lag] += width * squares
        num_pairs[lag:] += width

    last = num_draws - lags - 1
    twice_pairs = 2 * np.maximum(num_pairs.cumsum()[last], 1)
    early, late = (sums.cumsum()[last] / twice_pairs for sums in (to_earlier, to_later[::-1]))
    scale = 2 * np.sqrt(early * late)
    found = np.divide(early + late - mean_squares, scale, out=np.ones(len(lags)), where=scale > 0)
    return np.interp(np.arange(num_draws), np.r_[0, lags], np.r_[1.0, found])


def _lags(num_draws: int) -> np.ndarray:
    """All, or else all up to 40 and then steps of 5%, but of no more than n / 128."""
    widest = 1 if num_draws <= MAX_EXACT_DRAWS else num_draws // 128
    lags = [1]
    while lags[-1] < num_draws - 1:
        lags.append(min(lags[-1] + max(min(lags[-1] // 20, widest), 1), num_draws - 1))
    return np.array(lags)


def _pseudo_sizes(distances: Distances) -> np.ndarray:
    """For each reference draw, the ESS of the distance to it."""
    references, num_draws = distances.topology, len(distances.topology)
    most = max(MAX_EXACT_DRAWS**2 // num_draws, _MIN_REFERENCES)
    if distances.num_topologies > most:
        references = references[np.linspace(0, num_draws - 1, most).astype(int)]
    topologies, counts = np.unique(references, return_counts=True)
    length, sizes = fft.next_fast_len(2 * num_draws, real=True), []
    for block in distances.in_blocks(topologies):
        traces = distances.from_topologies(block)[:, distances.topology].astype(float, order="C")
        spectra = fft.rfft(traces - traces.mean(axis=1, keepdims=True), length)
        covariances = fft.irfft(spectra.real**2 + spectra.imag**2, length)[:, :num_draws]
        sizes.append(_ess(covariances / covariances[:, :1], num_draws))
    return np.concatenate(sizes).repeat(counts)

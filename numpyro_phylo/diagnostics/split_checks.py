"""How well chains have settled each split, and the topology as a whole."""

from functools import cached_property
from typing import Any

import numpy as np
from numpyro.diagnostics import effective_sample_size
from scipy.special import betaincinv

from numpyro_phylo.diagnostics.node_statistics import LEVEL
from numpyro_phylo.diagnostics.posterior import Draws, Posterior
from numpyro_phylo.diagnostics.tree_ess import FEWEST_DRAWS, chain_rows, total_ess
from numpyro_phylo.trees.splits import Splits

_VALUES_AT_ONCE = 1_000_000


def tree_diagnostics(
    draws: Draws, min_frequency: float = 0.1, *, rooted: bool | None = None
) -> TreeDiagnostics:
    """Measures of mixing among topologies.

    :param draws: a run or its trees, as `Posterior.of` takes them.
    :param min_frequency: a split counts if it reaches this in some chain, as in MrBayes.
    :param rooted: whether to count clades, and not splits. By default, for dated trees.
    """
    posterior = Posterior.of(draws)
    return TreeDiagnostics(posterior.splits(rooted=rooted), posterior.shape[0], min_frequency)


class TreeDiagnostics:
    """Each measure is worked out on first use. A lone chain's halves stand in for two chains."""

    def __init__(self, splits: Splits, num_chains: int, min_frequency: float = 0.1) -> None:
        if not 0 <= min_frequency <= 1:
            raise ValueError(f"min_frequency must be from 0 to 1, found {min_frequency}.")
        self.splits, self.num_chains = splits, num_chains
        self.num_draws = len(splits.trees) // num_chains
        if self.num_draws < FEWEST_DRAWS:
            raise ValueError(
                f"Expected at least {FEWEST_DRAWS} draws in a chain, found {self.num_draws}."
            )
        self._chains = chain_rows(len(splits.trees), num_chains)
        parts = self._halves() if num_chains == 1 else self._chains
        highest = np.zeros(len(splits.sizes))
        for rows in parts:
            np.maximum(highest, self._frequencies_in(rows), out=highest)
        #: The numbers of the splits that count, most frequent first.
        self.kept = splits.ranked(highest >= min_frequency)
        #: Shape (chains, those splits).
        self.frequencies = np.stack([self._frequencies_in(rows)[self.kept] for rows in parts])
        #: The standard deviation of each one's frequency among the chains.
        self.deviations = self.frequencies.std(axis=0, ddof=1)

    @property
    def asdsf(self) -> float:
        """The average standard deviation of split frequencies."""
        return float(self.deviations.mean()) if len(self.kept) else 0.0

    @property
    def max_sdsf(self) -> float:
        return float(self.deviations.max(initial=0.0))

    @cached_property
    def ess(self) -> float:
        """By Fréchet correlation, summed over the chains."""
        return total_ess(self.splits, self.num_chains, "frechet")

    @cached_property
    def pseudo_ess(self) -> float:
        """The median over reference trees, summed over the chains."""
        return total_ess(self.splits, self.num_chains, "median_pseudo")

    @cached_property
    def r_hat(self) -> float:
        """Split R-hat, with the variances summed over the indicators of all splits.

        The squared distance between two trees' indicators is their Robinson-Foulds distance.
        """
        halves, size = self._halves(), self.num_draws // 2
        within = between = 0.0
        mean = sum(map(self._frequencies_in, halves)) / len(halves)
        for frequencies in map(self._frequencies_in, halves):
            within += frequencies @ (1 - frequencies) * size / (size - 1) / len(halves)
            between += np.square(frequencies - mean).sum() / (len(halves) - 1)
        if not within:
            return np.inf if between else 1.0
        return float(np.sqrt((size - 1) / size + between / within))

    @cached_property
    def split_ess(self) -> np.ndarray:
        """That of each split's own trace, allowing for how chains differ. NaN if it is constant."""
        (varying,) = np.nonzero(self.splits.counts[self.kept] < len(self.splits.trees))
        sizes, step = np.full(len(self.kept), np.nan), _VALUES_AT_ONCE // len(self.splits.trees) + 1
        for start in range(0, len(varying), 50 * step):
            found = self.traces(self.kept[columns := varying[start : start + 50 * step]])
            blocks = np.split(found, range(step, len(columns), step), axis=-1)
            sizes[columns] = np.concatenate([indicator_ess(block) for block in blocks])
        return sizes

    @property
    def split_errors(self) -> np.ndarray:
        """The Monte Carlo standard error of each split's frequency."""
        shares = self.splits.frequencies[self.kept]
        return np.nan_to_num(np.sqrt(shares * (1 - shares) / self.split_ess))

    @property
    def max_split_error(self) -> float:
        return float(self.split_errors.max(initial=0.0))

    @property
    def num_topologies(self) -> int:
        return len(self.splits.topologies[0])

    @property
    def top_share(self) -> float:
        """The frequency of the commonest topology, in the chain that has least of it."""
        topology = self.splits.topologies[1]
        is_top = topology == np.bincount(topology).argmax()
        return float(is_top.reshape(self.num_chains, -1).mean(axis=1).min())

    def traces(self, splits: np.ndarray) -> np.ndarray:
        """Shape (chains, draws, these splits): whether each draw has each."""
        return (self.splits.branches(splits) >= 0).reshape(self.num_chains, self.num_draws, -1)

    def members(self, position: Any) -> list[str]:
        """The taxa of one of the clades that count, or of the smaller side of such a split."""
        (side,), taxa = self.splits.names(self.kept[[position]]), frozenset(self.splits.trees.taxa)
        return sorted(side if self.splits.rooted or 2 * len(side) <= len(taxa) else taxa - side)

    def table(self) -> Any:
        """A pandas table of the splits that count, with Jeffreys's 95% interval for each."""
        import pandas as pd

        shares = self.splits.frequencies[self.kept]
        part = "chain" if self.num_chains > 1 else "half"
        usual = self.ess if self.num_topologies > 1 else np.nan
        sizes = np.where(np.isnan(self.split_ess), usual, self.split_ess)
        tails = np.array([[1 - LEVEL], [1 + LEVEL]]) / 2
        lower, upper = betaincinv(shares * sizes + 0.5, (1 - shares) * sizes + 0.5, tails)
        columns = {
            "taxa": self.splits.names(self.kept),
            "frequency": shares,
            "error": self.split_errors,
            "lower": lower,
            "upper": np.where(shares == 1, 1.0, upper),
            "ess": sizes,
            "sd": self.deviations,
        }
        by_chain = {f"{part} {i}": row for i, row in enumerate(self.frequencies, 1)}
        return pd.DataFrame(columns | by_chain)

    def _halves(self) -> list[slice]:
        size = self.num_draws // 2
        starts = (start for rows in self._chains for start in (rows.start, rows.stop - size))
        return [slice(start, start + size) for start in starts]

    def _frequencies_in(self, rows: slice) -> np.ndarray:
        return self.splits.counts_in(rows) / (rows.stop - rows.start)

    def __repr__(self) -> str:
        return (
            f"Tree ESS {self.ess:.0f}, topology R-hat {self.r_hat:.3f}, ASDSF {self.asdsf:.4f} "
            f"(largest {self.max_sdsf:.3f}), largest split error {self.max_split_error:.3f}"
        )


def indicator_ess(traces: np.ndarray) -> np.ndarray:
    """Of traces of shape (chains, draws, ...). A chance negative correlation earns nothing."""
    total = traces.shape[0] * traces.shape[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        return total / np.maximum(total / effective_sample_size(traces.astype(float)), 1.0)

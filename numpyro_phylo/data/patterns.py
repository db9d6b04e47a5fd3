"""Site patterns: the distinct columns of an alignment."""

from typing import Any, NamedTuple

import numpy as np

# Smaller alignments are quick in any form, and more varied ones gain nothing from a sparse one.
_FEWEST_CELLS, _MOST_DEPARTURES = 20_000, 0.25


class SitePatterns(NamedTuple):
    """An alignment as the likelihood reads it. The arrays may be NumPy's or JAX's."""

    codes: Any  # (taxa, patterns)
    allowed: Any  # (codes, states): whether a code allows a state
    pattern_of_site: Any  # (sites,)

    def trimmed(self) -> SitePatterns:
        """Without the codes past the highest in use, which makes tip tables shorter."""
        if not isinstance(self.codes, np.ndarray):
            return self
        return self._replace(allowed=self.allowed[: int(self.codes.max()) + 1])

    def with_blank_taxon(self) -> SitePatterns:
        """With a first taxon that has only missing data."""
        missing = self.allowed.shape[1]
        blank = np.full((1, self.codes.shape[1]), missing, self.codes.dtype)
        return self._replace(codes=self.codes.__array_namespace__().concat([blank, self.codes]))


def compress(codes: np.ndarray, allowed: np.ndarray) -> SitePatterns:
    """Find the distinct rows of `codes`, which has shape (sites, taxa)."""
    _, first, pattern_of_site = np.unique(_as_keys(codes), return_index=True, return_inverse=True)
    distinct = codes[first]
    if may_be_sparse(distinct.size, allowed.shape[1]):
        order = _alike_together(distinct, allowed.shape[1])
        distinct, pattern_of_site = distinct[order], order.argsort()[pattern_of_site]
    return SitePatterns(distinct.T, allowed, pattern_of_site.astype(np.int32))


def may_be_sparse(num_cells: int, num_states: int) -> bool:
    return num_cells >= _FEWEST_CELLS and num_states <= 4


def commonest_states(codes: np.ndarray, num_states: int) -> np.ndarray:
    """Of each pattern, from codes of shape (taxa, patterns)."""
    counts = [np.count_nonzero(codes == state, axis=0) for state in range(num_states)]
    return np.argmax(counts, axis=0).astype(codes.dtype)


def _alike_together(patterns: np.ndarray, num_states: int) -> np.ndarray:
    """An order of the rows in which neighbours differ in few taxa, as the sparse forms need."""
    common = commonest_states(patterns.T, num_states)[:, None]
    departures = np.count_nonzero(patterns != common, axis=0)
    if departures.sum() > _MOST_DEPARTURES * patterns.size:
        return np.arange(len(patterns))
    taxa = np.argsort(-departures, kind="stable")
    return np.argsort(_as_keys(np.hstack([common, patterns[:, taxa]])))


def _as_keys(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel()


def constant_patterns(num_taxa: int, num_states: int) -> SitePatterns:
    """One site for each state, at which every taxon has that state."""
    states = np.arange(num_states, dtype=np.uint8)
    allowed = np.vstack([np.eye(num_states, dtype=bool), np.ones(num_states, bool)])
    return SitePatterns(np.tile(states, (num_taxa, 1)), allowed, states.astype(np.int32))

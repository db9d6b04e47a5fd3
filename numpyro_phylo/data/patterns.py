"""Site patterns: the distinct columns of an alignment."""

from typing import Any, NamedTuple

import numpy as np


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
    codes = np.ascontiguousarray(codes)
    rows = codes.view(np.dtype((np.void, codes.shape[1] * codes.itemsize))).ravel()
    _, first, pattern_of_site = np.unique(rows, return_index=True, return_inverse=True)
    return SitePatterns(codes[first].T, allowed, pattern_of_site.astype(np.int32))


def constant_patterns(num_taxa: int, num_states: int) -> SitePatterns:
    """One site for each state, at which every taxon has that state."""
    states = np.arange(num_states, dtype=np.uint8)
    allowed = np.vstack([np.eye(num_states, dtype=bool), np.ones(num_states, bool)])
    return SitePatterns(np.tile(states, (num_taxa, 1)), allowed, states.astype(np.int32))

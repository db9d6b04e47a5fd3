"""The rates of discrete gamma categories, as a quick and smooth function of the shape.

Inverting the incomplete gamma function at each step would cost more than a small likelihood. So
each log rate is fitted once, to about 1e-12, by polynomials in the log of the shape.
"""

import functools
from typing import Any

import numpy as np
from jax import lax

from numpyro_phylo.compiled.arrays import namespace

# Outside this range of log shapes, the rates are those at its ends.
_FIRST, _LAST = -10.0, 22.0
_PIECE_WIDTH = 0.25
_NUM_TERMS = 12
# A slower category cannot affect a likelihood, but could overflow its derivative.
_LOWEST_LOG_RATE = -100.0


def gamma_category_rates(shape: Any, num_categories: int, median: bool) -> Any:
    """Rates with mean one, for equally likely categories."""
    xp = namespace(shape)
    table = _polynomials(num_categories, median)
    position = (xp.log(xp.clip(shape, np.exp(_FIRST), np.exp(_LAST))) - _FIRST) / _PIECE_WIDTH
    piece = xp.clip(position.astype(int), 0, len(table) - 1)
    terms = table[piece] if xp is np else lax.dynamic_index_in_dim(table, piece, keepdims=False)
    offset = 2 * (position - piece) - 1
    log_rates = functools.reduce(lambda total, term: total * offset + term, terms)
    return xp.exp(xp.maximum(log_rates, _LOWEST_LOG_RATE))


@functools.cache
def _polynomials(num_categories: int, median: bool) -> np.ndarray:
    """Shape (pieces, terms, categories), with the highest power first."""
    nodes = np.polynomial.chebyshev.chebpts1(_NUM_TERMS)
    log_shapes = np.arange(_FIRST, _LAST, _PIECE_WIDTH)[:, None] + (nodes + 1) / 2 * _PIECE_WIDTH
    log_rates = _exact_log_rates(np.exp(log_shapes)[..., None], num_categories, median)
    return np.linalg.solve(np.vander(nodes), log_rates)


def _exact_log_rates(shape: np.ndarray, num_categories: int, median: bool) -> np.ndarray:
    from scipy import special

    def log_quantiles(levels: np.ndarray) -> np.ndarray:
        near_zero = (np.log(levels) + special.gammaln(shape + 1)) / shape
        exact = np.log(np.maximum(special.gammaincinv(shape, levels), 1e-300))
        return np.where(near_zero < -50, near_zero, exact)

    if median:
        log_rates = log_quantiles((np.arange(num_categories) + 0.5) / num_categories)
    else:
        # The share of the mean that lies below x is the distribution function at shape + 1.
        log_cuts = log_quantiles(np.arange(1, num_categories) / num_categories)
        near_zero = (shape + 1) * log_cuts - special.gammaln(shape + 2)
        exact = np.log(np.maximum(special.gammainc(shape + 1, np.exp(log_cuts)), 1e-300))
        below = np.where(log_cuts < -50, near_zero, exact)
        below = np.pad(below, [(0, 0), (0, 0), (1, 1)], constant_values=(-np.inf, 0.0))
        log_rates = below[..., 1:] + np.log(-np.expm1(below[..., :-1] - below[..., 1:]))
    return special.log_softmax(log_rates, axis=-1) + np.log(num_categories)

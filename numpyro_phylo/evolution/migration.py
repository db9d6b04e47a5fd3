"""Rates of movement among places or hosts. They need a rooted tree, unless they are symmetric."""

import math

import numpy as np
from jax.typing import ArrayLike

from numpyro_phylo.compiled.arrays import as_floats, namespace
from numpyro_phylo.evolution.substitution import RateMatrix


class AsymmetricRates(RateMatrix):
    """A rate for each ordered pair of states (Edwards et al. 2011), scaled to a mean of one change.

    :param rates: the k (k - 1) entries off the diagonal, row by row, from each state to the others.
    :param freqs: the distribution at the root; by default uniform.
    """

    def __init__(self, rates: ArrayLike, freqs: ArrayLike | None = None) -> None:
        values = as_floats(rates)
        size = math.isqrt(values.shape[-1] if values.ndim else 0) + 1
        if values.shape[-1:] != (size * (size - 1),):
            raise ValueError(f"k states need k (k - 1) rates, found shape {values.shape}.")
        entry = (1 - np.eye(size, dtype=int)).cumsum().reshape(size, size) - 1
        super().__init__(values[..., entry], np.full(size, 1 / size) if freqs is None else freqs)


class GLMRates(RateMatrix):
    """Log rates that are linear in predictors (Lemey et al. 2014), scaled to a mean of one change.

    :param predictors: shape (predictors, from, to). Diagonals are ignored.
    :param coefficients: one for each predictor.
    :param freqs: the distribution at the root; by default uniform.
    """

    def __init__(
        self, predictors: ArrayLike, coefficients: ArrayLike, freqs: ArrayLike | None = None
    ) -> None:
        design, effects = as_floats(predictors), as_floats(coefficients)
        size, xp = design.shape[-1] if design.ndim else 0, namespace(design, effects)
        if not effects.ndim or design.shape != (effects.shape[-1], size, size):
            raise ValueError(
                "Expected predictors of shape (p, k, k) and p coefficients, found shapes "
                f"{design.shape} and {effects.shape}."
            )
        is_pair = ~np.eye(size, dtype=bool)
        logs = xp.where(is_pair, xp.tensordot(effects, xp.where(is_pair, design, 0), 1), -np.inf)
        rates = xp.exp(logs - logs.max(axis=(-2, -1), keepdims=True))
        super().__init__(rates, np.full(size, 1 / size) if freqs is None else freqs)

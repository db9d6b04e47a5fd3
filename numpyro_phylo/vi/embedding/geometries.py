"""The spaces that tips are placed in."""

from typing import NamedTuple

import numpy as np
from jax import Array

from numpyro_phylo.compiled.arrays import namespace

_DENSE_TAXA = 300


class Euclidean(NamedTuple):
    def place(self, distances: np.ndarray, num_dimensions: int) -> np.ndarray:
        """Classical scaling."""
        return _principal_axes(-double_centred(distances**2) / 2, num_dimensions)

    def distances(self, points: Array) -> Array:
        xp, squares = namespace(points), (points**2).sum(axis=1)
        return xp.sqrt(xp.maximum(squares[:, None] + squares - 2 * (points @ points.T), 1e-12))


class Hyperbolic(NamedTuple):
    """A point x stands for (√(1 + x²), x) on a hyperboloid, in units of its radius."""

    radius: float

    def place(self, distances: np.ndarray, num_dimensions: int) -> np.ndarray:
        """Strain minimisation (Keller-Ressel and Nargang 2020)."""
        return self.radius * _principal_axes(-np.cosh(distances / self.radius), num_dimensions)

    def distances(self, points: Array) -> Array:
        xp, points = namespace(points), points / self.radius
        heights = xp.sqrt(1 + (points**2).sum(axis=1))
        products = heights[:, None] * heights - points @ points.T
        return self.radius * xp.arccosh(xp.maximum(products, 1 + 1e-12))


def double_centred(matrix: np.ndarray) -> np.ndarray:
    means = matrix.mean(axis=0)
    return matrix - means - means[:, None] + means.mean()


def _principal_axes(matrix: np.ndarray, count: int) -> np.ndarray:
    """The points whose inner products are nearest to the matrix. Spare axes are zero."""
    if len(matrix) <= max(_DENSE_TAXA, 2 * count):
        values, vectors = np.linalg.eigh(matrix)
    else:
        from scipy.sparse.linalg import eigsh

        start = np.random.default_rng(0).normal(size=len(matrix))
        values, vectors = eigsh(matrix, count, which="LA", v0=start, tol=1e-6)
    axes = (vectors * np.sqrt(np.maximum(values, 0.0)))[:, -count:]
    return np.pad(axes, ((0, 0), (0, count - axes.shape[1])))

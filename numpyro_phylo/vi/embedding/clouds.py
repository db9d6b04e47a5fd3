"""The distribution of the points: a normal with one of several covariances, and then flows.

Lengths are in units of about one posterior standard deviation of a branch, so one step size suits
all data. A covariance acts across taxa, and the dimensions are independent.
"""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_phylo.target.model import Values
from numpyro_phylo.vi.embedding.geometries import double_centred

Covariance = Literal["diagonal", "constant", "low_rank", "distance"]
Flow = Literal["radial", "planar"]

_FIRST_SCALE = 0.1


class Cloud:
    """:param distances: between the taxa, for the covariance that follows them."""

    def __init__(
        self,
        centres: np.ndarray,
        distances: np.ndarray,
        covariance: Covariance,
        rank: int,
        flows: tuple[Flow, ...],
    ) -> None:
        self.centres, self.flows, (size, dimensions) = centres, flows, centres.shape
        self.radius = float(np.sqrt((centres**2).sum(axis=1).mean())) + 1.0
        self.root = _brownian_root(distances) if covariance == "distance" else None
        self.noise_shape = size + rank * (covariance == "low_rank"), dimensions
        shapes = {"diagonal": centres.shape, "low_rank": (size, 1)}
        self.params: Values = {
            "shift": np.zeros(centres.shape),
            "log_scale": np.full(shapes.get(covariance, ()), np.log(_FIRST_SCALE)),
        }
        rng = np.random.default_rng(0)  # Zeros would be a saddle.
        if covariance == "low_rank":
            self.params["factors"] = rng.normal(0, 0.1 * _FIRST_SCALE, (size, rank))
        for i in range(len(flows)):
            self.params[f"flow_{i}"] = np.zeros((3, dimensions))
            self.params[f"flow_{i}"][0] = rng.normal(size=dimensions) / dimensions**0.5

    def points(self, params: Values, noise: Array) -> tuple[Array, Array]:
        """With a number whose mean is the entropy, up to a constant."""
        own, shared = noise[: len(self.centres)], noise[len(self.centres) :]
        own, scale = own if self.root is None else self.root @ own, jnp.exp(params["log_scale"])
        points = self.centres + params["shift"] + scale * own
        entropy = self.centres.size * params["log_scale"].mean()
        if "factors" in params:
            points, relative = points + params["factors"] @ shared, params["factors"] / scale
            root = jnp.linalg.cholesky(np.eye(len(shared)) + relative.T @ relative)
            entropy += self.centres.shape[1] * jnp.log(root.diagonal()).sum()
        for i, flow in enumerate(self.flows):
            points, log_slopes = _FLOWS[flow](params[f"flow_{i}"], points, self.radius)
            entropy += log_slopes.sum()
        return points, entropy


def _brownian_root(distances: np.ndarray) -> np.ndarray:
    """Of the covariance of Brownian motion along the tree, with a mean variance of about one."""
    covariance = -double_centred(distances) / 2
    covariance /= max(covariance.diagonal().mean(), 1e-12)
    return np.linalg.cholesky(covariance + 0.01 * np.eye(len(covariance)))


def radial(params: Any, points: Array, radius: float) -> tuple[Array, Array]:
    """x + β (x - c) / (α + |x - c|), with β > -α. The second result has the log determinants."""
    offsets, alpha = points - radius * params[0], radius * jnp.exp(params[1, 0])
    beta = alpha * jnp.expm1(params[2, 0] / radius)
    reach = alpha + jnp.sqrt((offsets**2).sum(axis=1) + 1e-300)
    across, along = jnp.log1p(beta / reach), jnp.log1p(alpha * beta / reach**2)
    return points + (beta / reach)[:, None] * offsets, (points.shape[1] - 1) * across + along


def planar(params: Any, points: Array, radius: float) -> tuple[Array, Array]:
    """x + u tanh(w·x + b), with w·u > -1."""
    normal, push = params[0] / radius, params[2]
    product = normal @ push
    push = push + (jnp.expm1(product) - product) * normal / (normal @ normal)
    side = jnp.tanh(points @ normal + params[1, 0])
    return points + side[:, None] * push, jnp.log1p(jnp.expm1(product) * (1 - side**2))


_FLOWS = {"radial": radial, "planar": planar}

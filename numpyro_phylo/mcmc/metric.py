"""The mass matrix that warm-up learns, and the ridges between a tree's length and other sites.

On a normal target of covariance Σ, a step Δz changes the gradient by Δg = Σ⁻¹ Δz. So Σ solves
Σ G Σ = Z, where Z and G are the mean outer products of Δz and Δg. That takes far fewer steps than a
covariance of draws, and is not misled by an unsettled start.

The log of each tree's length is one more coordinate. Its regression on the others tilts the tree's
`Unit`, so that NUTS scales the whole tree as it moves them.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular
from numpyro.infer.hmc import HMCState

from numpyro_phylo.target.coordinates import Unit, log_size, slope_in_size
from numpyro_phylo.target.model import Context, Values

_LARGEST_DENSE_BLOCK = 128
# The n-th step has a weight of about n to this power.
_FORGETTING = 3.0
# In standard deviations of a settled chain's energy. A falling chain must get no correlations,
# which would pour its energy into other sites.
_STEEP_FALL = 10.0
_MOST_TRUST = 0.9999
# Gradients do not see a wall, so a scale is kept within so many standard deviations of the draws.
_WIDEST_SCALE = 3.0

Sites = tuple[str, ...]
#: The inverse mass, the mass's square root, and the inverse of that.
Masses = tuple[Array, Array, Array]


class Moments(NamedTuple):
    num_steps: Any
    num_settled: Any  # The same, but halved at each steep fall.
    dense: Any  # Z and G, stacked, with the trees last.
    diagonal: Any
    mean: Any  # These two are of the draws of both blocks, without the trees.
    variance: Any


class Metric:
    """The smallest sites share a dense block, and the others have a diagonal one."""

    def __init__(self, position: Values, context: Context) -> None:
        self._trees = sorted(context.units)
        sizes = {name: position[name].size for name in sorted(position.keys() - context.units)}
        names = sorted(sizes, key=sizes.__getitem__)
        count = (np.cumsum([sizes[name] for name in names]) <= _LARGEST_DENSE_BLOCK).sum()
        self.dense, self.diagonal = tuple(sorted(names[:count])), tuple(sorted(names[count:]))

    def start(self, position: Values, context: Context) -> tuple[Moments, Context]:
        size, rest = len(_flat(position, self.dense)), len(_flat(position, self.diagonal))
        dense = np.stack([1e-12 * np.eye(size + len(self._trees))] * 2)
        draw = _flat(position, self.dense + self.diagonal)
        zero, diagonal = jnp.zeros((), int), jnp.full((2, rest), 1e-12)
        moments = Moments(zero, zero, jnp.asarray(dense), diagonal, draw, jnp.ones_like(draw))
        return moments, self._tilted(position, context, np.zeros((len(self._trees), size)))

    def updated(
        self, moments: Moments, before: HMCState, after: HMCState, context: Context
    ) -> Moments:
        (old_dense, old), (new_dense, new) = (self._read(x, context) for x in (before, after))
        dense, names = new_dense - old_dense, tuple(after.z)
        step = _flat(after.z, names) - _flat(before.z, names)
        # Once the chain has settled this is about one. Until then, steps would count far too much.
        excess = step @ (_flat(after.z_grad, names) - _flat(before.z_grad, names)) / (2 * len(step))
        is_used = step.any() & jnp.isfinite(excess) & jnp.isfinite(dense**2).all()
        share = (_FORGETTING + 1) / (moments.num_steps + _FORGETTING + 2)
        falls = before.potential_energy - after.potential_energy > _STEEP_FALL * len(step) ** 0.5

        draw = _flat(after.z, self.dense + self.diagonal)

        def blend(mean: Array, value: Array) -> Array:
            return jnp.where(is_used, mean + share * (value - mean), mean)

        return Moments(
            moments.num_steps + is_used,
            jnp.where(falls, moments.num_settled // 2, moments.num_settled + is_used),
            blend(moments.dense, dense[:, :, None] * dense[:, None, :] / (1 + abs(excess))),
            blend(moments.diagonal, (new - old) ** 2 / (1 + abs(excess))),
            blend(moments.mean, draw),
            blend(moments.variance, (draw - moments.mean) ** 2),
        )

    def _read(self, state: HMCState, context: Context) -> tuple[Array, Array]:
        """Positions and gradients of both blocks, as they would be with no tilt."""
        sizes, slopes, gradient = [], [], _flat(state.z_grad, self.dense)
        for name in self._trees:
            unit, x = context.units[name], state.z[name]
            sizes.append(log_size(unit.at(state.z), x))
            slopes.append(slope_in_size(x, state.z_grad[name]))
            tilts = {site: unit.tilts.get(site, 0 * state.z[site]) for site in self.dense}
            gradient -= slopes[-1] * _flat(tilts, self.dense)
        dense = jnp.hstack([_flat(state.z, self.dense), *sizes]), jnp.hstack([gradient, *slopes])
        diagonal = _flat(state.z, self.diagonal), _flat(state.z_grad, self.diagonal)
        return jnp.stack(dense), jnp.stack(diagonal)

    def fitted(
        self, moments: Moments, position: Values, context: Context
    ) -> tuple[dict[Sites, Masses], Context]:
        """The new context gives the same lengths at this position."""
        masses, size = {}, len(_flat(position, self.dense))
        widest = _WIDEST_SCALE**2 * moments.variance
        if self.diagonal:
            steps, gradients = moments.diagonal
            scale = jnp.minimum((steps / gradients) ** 0.5, widest[size:]) ** 0.5
            masses[self.diagonal] = scale**2, 1 / scale, scale
        if self.dense:
            joint = _root_of_covariance(moments, widest[:size])
            root = joint[:size, :size]
            inverse = solve_triangular(root, jnp.eye(size), lower=True)
            masses[self.dense] = root @ root.T, inverse.T, root.T
            context = self._tilted(position, context, joint[size:, :size] @ inverse)
        return masses, context

    def _tilted(self, position: Values, context: Context, tilts: Any) -> Context:
        by_site, units = ravel_pytree({name: position[name] for name in self.dense})[1], {}
        # A dated tree's coordinates are reset at will, so no length may depend on them.
        origin = {name: position[name] for name in self.dense if name not in context.spacings}
        for name, row in zip(self._trees, map(by_site, tilts), strict=True):
            own = {site: row[site] for site in origin}
            units[name] = Unit(context.units[name].at(position), own, origin)
        return context._replace(units=units)


def _root_of_covariance(moments: Moments, widest: Array) -> Array:
    """Correlations are shrunk while there are few steps for each dimension."""
    size, count = moments.dense.shape[-1], moments.num_settled
    trust = _MOST_TRUST * count**2 / (count**2 + size**2)
    steps, gradients = moments.dense * jnp.where(np.eye(size), 1.0, trust)
    sites = np.diag_indices(len(widest))
    gradients = gradients.at[sites].max(steps[sites] / widest**2)
    root = jnp.linalg.cholesky(steps)
    values, vectors = jnp.linalg.eigh(root.T @ gradients @ root)
    half = root @ vectors * values**-0.25
    dense = jnp.linalg.cholesky(half @ half.T)
    is_accurate = (values[0] > 1e-12 * values[-1]) & jnp.isfinite(dense).all()
    return jnp.where(
        is_accurate, dense, jnp.diag((steps.diagonal() / gradients.diagonal()) ** 0.25)
    )


def _flat(values: Values, sites: Sites) -> Array:
    return jnp.concatenate([jnp.zeros(0), *(values[name].ravel() for name in sites)])

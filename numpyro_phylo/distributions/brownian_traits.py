"""The distribution of continuous traits, given a tree."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from numpyro_phylo.compiled.arrays import as_floats, is_concrete, require_x64
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import match_taxa
from numpyro_phylo.data.traits import Traits
from numpyro_phylo.evolution.parameters import nonnegative
from numpyro_phylo.traits import brownian
from numpyro_phylo.trees.tree import Tree


class _Rows(constraints.ParameterFreeConstraint):
    event_dim = 2

    def __call__(self, value: Any) -> Any:
        return np.ones(np.shape(value)[:-2], dtype=bool)


class BrownianTraits(Distribution):
    """Traits that diffuse along a rooted tree. The event shape is (taxa, traits).

    `log_prob` takes a `Traits`, matched to the tree by name, or an array in the order of its taxa.

    :param root: the values at the root, usually a latent site.
    :param covariance: of the change in a unit of time: a matrix, or one variance for each trait.
    :param rates: multiplies the time on each branch, which gives a relaxed random walk.
    """

    support = _Rows()
    pytree_data_fields = ("tree", "root", "scale_tril", "lengths")

    def __init__(
        self,
        tree: Tree,
        root: ArrayLike,
        covariance: ArrayLike,
        rates: ArrayLike = 1.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        require_x64()
        self.tree, self.root = tree, jnp.atleast_1d(as_floats(root))
        matrix, factors, size = as_floats(covariance), nonnegative("rates", rates), len(self.root)
        if (
            tree.batch_shape
            or self.root.ndim > 1
            or matrix.shape not in [(size,) * i for i in range(3)]
        ):
            raise ValueError(
                "Expected one tree, a root of d traits, and a covariance of shape (), (d,) or "
                f"(d, d). Found {tree!r}, {self.root.shape} and {matrix.shape}."
            )
        if not tree.has_root:
            raise ValueError(
                f"Traits diffuse from a root, and {tree.source} has none. If its root is a "
                "polytomy, pass dated(tree)."
            )
        if factors.shape not in ((), (tree.num_branches,)):
            raise ValueError(
                f"Found rates of shape {factors.shape} for {tree.num_branches} branches."
            )
        self.lengths = nonnegative("branch lengths", tree.branch_lengths) * factors
        self.scale_tril = jnp.linalg.cholesky(matrix if matrix.ndim == 2 else np.eye(size) * matrix)
        if is_concrete(self.scale_tril) and not np.isfinite(self.scale_tril).all():
            raise ValueError(f"covariance must be positive definite, found {covariance}.")
        super().__init__((), (len(tree.taxa), size), validate_args=validate_args)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        def draw(key: Array) -> Array:
            values = brownian.draw_from_prior(key, self.tree.parent, self.lengths, len(self.root))
            return self._coloured(values[: len(self.tree.taxa)])

        draws = jax.vmap(draw)(random.split(key, math.prod(sample_shape)))
        return draws.reshape(self.shape(sample_shape))

    def log_prob(self, value: Any) -> Array:
        def density(tips: Array) -> Array:
            log_scale = (~jnp.isnan(tips[:, 0])).sum() * jnp.log(self.scale_tril.diagonal()).sum()
            white = self._whitened(tips)
            return brownian.log_density(self.tree.parent, self.lengths, white) - log_scale

        return jnp.vectorize(density, signature="(n,d)->()")(self._in_order(value))

    def sample_ancestors(self, key: Array, value: Any) -> Array:
        """A joint draw of shape (nodes, traits), given the tips. Unknown tips are drawn too."""
        white = self._whitened(self._in_order(value))
        return self._coloured(brownian.draw_given_tips(key, self.tree.parent, self.lengths, white))

    def _in_order(self, value: Any) -> Array:
        if isinstance(value, Traits):
            rows = match_taxa(self.tree.taxa, self.tree.source, value.taxa, value.source)
            value = value.values[rows]
        elif hasattr(value, "index") and hasattr(value, "columns"):
            raise TypeError("Convert a table with Traits.from_table, so that its names are used.")
        if np.shape(value)[-2:] != self.event_shape:
            raise InputError(f"Expected (taxa, traits) = {self.event_shape}: {np.shape(value)}.")
        return jnp.asarray(value, float)

    def _whitened(self, tips: Array) -> Array:
        is_unknown = jnp.isnan(tips[:, :1])
        centred = jnp.where(is_unknown, 0.0, tips) - self.root
        white = solve_triangular(self.scale_tril, centred.T, lower=True).T
        return jnp.where(is_unknown, jnp.nan, white)

    def _coloured(self, white: Array) -> Array:
        return self.root + white @ self.scale_tril.T

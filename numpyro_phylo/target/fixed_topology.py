"""Holding a topology fixed, so that NumPyro's own algorithms can run."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro.distributions import Distribution, biject_to, constraints, transforms
from numpyro.infer.reparam import Reparam

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.distributions.branch_lengths import length_bounds
from numpyro_phylo.distributions.time_tree_distribution import TimeTreeDistribution
from numpyro_phylo.distributions.tree_distribution import AnyTreeDistribution, TreeDistribution
from numpyro_phylo.target.heights import HeightCoordinates
from numpyro_phylo.target.sites import unwrap
from numpyro_phylo.trees.dating import rooted_binary
from numpyro_phylo.trees.reshaping import unrooted
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree

_TYPICAL_LENGTH = 0.05


class FixedTopology(Reparam):
    """Sample only the lengths or heights of a tree site, on the topology of a given tree.

    ``handlers.reparam(model, {"tree": FixedTopology(tree)})`` has a continuous site, with the
    prior's density given the topology, and "tree" becomes deterministic. The site is
    "tree_branch_lengths" or, for a dated tree, "tree_coordinates". The given tree's lengths are
    ignored. An unrooted tree ignores its root and keeps its polytomies. A dated tree keeps its
    root, and has its polytomies resolved in an arbitrary way.
    """

    def __init__(self, tree: Tree) -> None:
        self.tree, self._rooted = unrooted(tree), tree

    def __call__(self, name: str, fn: Distribution, obs: Any) -> tuple[None, Tree]:
        prior = unwrap(fn)
        if not isinstance(prior, AnyTreeDistribution) or obs is not None or fn.batch_shape:
            raise ValueError(f"FixedTopology needs one latent tree, but site {name!r} is not one.")
        if isinstance(prior, TimeTreeDistribution):
            heights = _HeightsOfTopology(
                prior, self._rooted.with_taxa(prior.taxa, f"site {name!r}")
            )
            return None, heights.tree_at(numpyro.sample(f"{name}_coordinates", heights))[0]
        topology = self.tree.with_taxa(prior.taxa, f"site {name!r}")
        lengths = numpyro.sample(f"{name}_branch_lengths", _LengthsOfTopology(prior, topology))
        return None, _with_lengths(topology, lengths)


def _with_lengths(topology: Tree, lengths: Array) -> Tree:
    parent = topology.parent
    if lengths.ndim > 1:
        parent = jnp.broadcast_to(parent, (*lengths.shape[:-1], len(parent)))
    return Tree(parent, lengths, topology.taxa, source=topology.source)


class _ShortLengths(constraints.ParameterFreeConstraint):
    """Positive numbers, which NumPyro's default start puts near a usual length and not near one."""

    def __call__(self, value: Array) -> Array:
        return value > 0

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.full_like(prototype, _TYPICAL_LENGTH)


@biject_to.register(_ShortLengths)
def _to_short_lengths(_: _ShortLengths) -> transforms.Transform:
    shorten = transforms.AffineTransform(0.0, _TYPICAL_LENGTH, domain=constraints.positive)
    return transforms.ComposeTransform([transforms.ExpTransform(), shorten])


class _LengthsOfTopology(Distribution):
    pytree_data_fields = ("prior", "topology")

    def __init__(self, prior: TreeDistribution, topology: Tree) -> None:
        self.prior, self.topology = prior, topology
        super().__init__((), (topology.num_branches,))

    @property
    def support(self) -> Any:
        each = self.prior.length_support
        lowest, highest = length_bounds(each)
        if highest is None and isinstance(lowest, int | float) and lowest == 0:
            each = _ShortLengths()
        return constraints.independent(each, 1)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.prior.sample_lengths(key, self.topology.num_branches, sample_shape)

    def log_prob(self, value: Array) -> Array:
        return self.prior.log_prob_given_topology(_with_lengths(self.topology, value))


class _HeightsOfTopology(Distribution):
    support = constraints.real_vector

    def __init__(self, prior: TimeTreeDistribution, topology: Tree) -> None:
        self.prior, self.parent = prior, rooted_binary(topology).parent
        if not topology.has_root:
            raise InputError(
                f"{topology.source} has over two branches at its top, as an unrooted tree does. "
                "Root it. If its root is a true polytomy, pass dated(tree)."
            )
        self.coordinates = HeightCoordinates(prior, self.parent)
        super().__init__((), self.coordinates.nodes.shape)

    def tree_at(self, x: Array) -> tuple[TimeTree, Array]:
        heights, log_jacobian = jnp.vectorize(self.coordinates.heights, signature="(m)->(n),()")(x)
        parent = np.broadcast_to(self.parent, heights.shape)
        return TimeTree(parent, heights, self.prior.taxa, self.prior.tips.present), log_jacobian

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        raise NotImplementedError(
            "Heights on a fixed topology cannot be drawn directly. Run NUTS on the model's prior."
        )

    def log_prob(self, value: Array) -> Array:
        tree, log_jacobian = self.tree_at(value)
        return self.prior.log_prob(tree) + log_jacobian

"""A model with a coordinate for every length or height of its trees, on any topologies."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import biject_to
from numpyro.distributions.util import sum_rightmost

from numpyro_phylo.target.heights import HeightCoordinates
from numpyro_phylo.target.model import Context, Model, Values
from numpyro_phylo.target.sites import Site, Trace, is_latent, is_latent_tree, unwrap
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree


class FullCoordinates(NamedTuple):
    """Log lengths or their like, or the ratios of `HeightCoordinates`."""

    prior: Any

    def nodes(self) -> np.ndarray:
        """The node of each coordinate."""
        num_nodes = self.prior.event_shape[0]
        if self.prior.is_rooted:
            return HeightCoordinates(self.prior, np.zeros(num_nodes, int)).nodes
        return np.arange(num_nodes - 1)

    def tree(self, x: Array, parent: Array, spacing: None = None) -> tuple[Tree, Array]:
        """With the log of the Jacobian."""
        if self.prior.is_rooted:
            heights, log_jacobian = HeightCoordinates(self.prior, parent).heights(x)
            return TimeTree(parent, heights, self.prior.taxa, self.prior.tips.present), log_jacobian
        transform = biject_to(self.prior.length_support)
        lengths = transform(x)
        log_jacobian = transform.log_abs_det_jacobian(x, lengths).sum()
        return Tree(parent, lengths, self.prior.taxa), log_jacobian

    def of(self, tree: Tree) -> tuple[Array, Array]:
        """With the log of the Jacobian."""
        if isinstance(tree, TimeTree):
            x = HeightCoordinates(self.prior, tree.parent).of(jnp.asarray(tree.heights))
        else:
            x = biject_to(self.prior.length_support).inv(tree.branch_lengths)
        return x, self.tree(x, tree.parent)[1]


class Unconstrained(NamedTuple):
    """The latent values of a trace, by site name."""

    position: Values
    parents: Values
    discrete: Values
    log_jacobians: Values

    @classmethod
    def of(cls, trace: Trace) -> Unconstrained:
        found = cls({}, {}, {}, {})
        for site in filter(is_latent, trace.values()):
            name, value = site["name"], site["value"]
            if is_latent_tree(site):
                found.parents[name] = jnp.asarray(value.parent)
                x, log_jacobian = FullCoordinates(unwrap(site["fn"])).of(value)
            elif site["fn"].support.is_discrete:
                found.discrete[name] = value
                continue
            else:
                transform = biject_to(site["fn"].support)
                x = transform.inv(value)
                terms = transform.log_abs_det_jacobian(x, value)
                terms = sum_rightmost(
                    terms, jnp.ndim(terms) - jnp.ndim(value) + site["fn"].event_dim
                )
                # As in NumPyro's own samplers, a scale covers the Jacobian too.
                log_jacobian = jnp.sum(terms if site["scale"] is None else terms * site["scale"])
            found.position[name], found.log_jacobians[name] = x, log_jacobian
        return found


class FullModel(Model):
    @staticmethod
    def coordinates_of(site: Site, position: Values, context: Context) -> Any:
        return FullCoordinates(unwrap(site["fn"]))

    def unconstrained(self, values: Values) -> Unconstrained:
        return Unconstrained.of(self.trace(values))

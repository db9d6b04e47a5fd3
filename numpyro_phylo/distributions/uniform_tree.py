"""Trees whose unrooted topologies are all equally likely."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random
from numpyro.distributions import Distribution, Exponential

from numpyro_phylo.distributions.branch_lengths import BranchLengthPrior, IndependentLengths
from numpyro_phylo.distributions.tree_distribution import LengthTerms, TreeDistribution
from numpyro_phylo.trees.traversal import canonical_numbering
from numpyro_phylo.trees.tree import Tree


class UniformTree(TreeDistribution):
    """Each of the (2n - 5)!! unrooted binary topologies is equally likely.

    :param taxa: the names of the tips.
    :param branch_length: a distribution on positive numbers, from which each length is drawn
        independently, or a `GammaDirichlet`. By default ``Exponential(10.0)``.

    >>> tree = UniformTree(["a", "b", "c", "d"]).sample(random.key(0))
    >>> tree.num_branches
    5
    """

    pytree_data_fields = ("lengths",)

    def __init__(
        self,
        taxa: Iterable[str],
        branch_length: Distribution | BranchLengthPrior | None = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(branch_length, BranchLengthPrior):
            branch_length = IndependentLengths(branch_length or Exponential(10.0))
        self.lengths = branch_length
        super().__init__(taxa, validate_args=validate_args)

    @property
    def length_support(self) -> Any:
        return self.lengths.support

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Tree:
        topology_key, length_key = random.split(key)
        parent = _random_topologies(topology_key, len(self.taxa), sample_shape)
        lengths = self.sample_lengths(length_key, parent.shape[-1] - 1, sample_shape)
        return Tree(parent, lengths, self.taxa)

    def sample_lengths(self, key: Array, num_branches: int, sample_shape: tuple[int, ...]) -> Array:
        return self.lengths.sample(key, len(self.taxa), num_branches, sample_shape)

    def log_prob(self, value: Tree) -> Array:
        log_num_topologies = np.log(np.arange(1, 2 * len(self.taxa) - 4, 2)).sum()
        return self.log_prob_given_topology(self.conform(value)) - log_num_topologies

    def log_prob_given_topology(self, tree: Tree) -> Array:
        return self.lengths.log_prob(tree.branch_lengths, len(self.taxa))

    def length_terms(self, lengths: Array) -> LengthTerms:
        return self.lengths.terms(lengths, len(self.taxa))


@jax.jit(static_argnums=(1, 2))
def _random_topologies(key: Array, num_taxa: int, sample_shape: tuple[int, ...]) -> Array:
    """Attach each taxon in turn to a uniformly chosen branch of a tree that hangs from tip 0."""
    num_nodes = 2 * num_taxa - 2
    if num_taxa == 2:
        return jnp.broadcast_to(jnp.array([1, -1], jnp.int32), (*sample_shape, 2))

    def draw(key: Array) -> Array:
        tips = jnp.arange(2, num_taxa, dtype=jnp.int32)
        # Before tip t is added, the branches are those above tips 1 to t - 1 and t - 2 inner nodes.
        choices = random.randint(key, tips.shape, 1, 2 * tips - 2, jnp.int32)
        targets = jnp.where(choices < tips, choices, choices - tips + num_taxa)

        def attach(parent: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
            tip, target = step
            joint = num_taxa + tip - 2
            return parent.at[joint].set(parent[target]).at[target].set(joint).at[tip].set(
                joint
            ), None

        parent = lax.scan(attach, jnp.zeros(num_nodes, jnp.int32), (tips, targets))[0]
        root = (jnp.argmin(parent[1:]) + 1).astype(jnp.int32)
        return canonical_numbering(parent.at[0].set(root).at[root].set(-1), jnp.zeros(num_nodes))[0]

    return jax.vmap(draw)(random.split(key, math.prod(sample_shape))).reshape(*sample_shape, -1)

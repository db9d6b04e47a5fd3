"""Trees whose unrooted topologies are all equally likely."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random
from jax.typing import ArrayLike

from numpyro_phylo.distributions.separable_tree import SeparableTree
from numpyro_phylo.trees.traversal import canonical_numbering
from numpyro_phylo.trees.tree import Tree


class UniformTree(SeparableTree):
    """Each of the (2n - 5)!! unrooted binary topologies is equally likely.

    :param taxa: the names of the tips.
    :param branch_length: a distribution on positive numbers, from which each length is drawn
        independently, or a `GammaDirichlet`. By default ``Exponential(10.0)``.

    >>> tree = UniformTree(["a", "b", "c", "d"]).sample(random.key(0))
    >>> tree.num_branches
    5
    """

    def sample_topologies(self, key: Array, sample_shape: tuple[int, ...]) -> Array:
        return _random_topologies(key, len(self.taxa), sample_shape)

    def topology_log_prob(self, tree: Tree) -> ArrayLike:
        return -np.log(np.arange(1, 2 * len(self.taxa) - 4, 2)).sum()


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

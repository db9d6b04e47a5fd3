"""The dated tree value."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_phylo.compiled.arrays import namespace
from numpyro_phylo.data.taxa import find_taxa
from numpyro_phylo.trees.traversal import reduce_subtrees
from numpyro_phylo.trees.tree import Tree


@jax.tree_util.register_pytree_node_class
class TimeTree(Tree):
    """A rooted binary tree with a time for each node, or a batch of them on the same taxa.

    Nodes 0 to n - 1 are the taxa, and the last of the 2n - 1 nodes is the root. Only a consensus
    may have polytomies, and so fewer nodes.

    :param parent: integers of shape (..., nodes), with -1 for the root.
    :param heights: shape (..., nodes), the time from each node to the present.
    :param taxa: the names of the tips.
    :param present: the date at height zero.
    """

    def __init__(
        self,
        parent: Any,
        heights: Any,
        taxa: Iterable[str],
        present: float = 0.0,
        annotations: Mapping[str, np.ndarray] | None = None,
        source: str = "the tree",
    ) -> None:
        self.parent, self.heights, self.taxa, self.present = parent, heights, tuple(taxa), present
        self.annotations, self.source = dict(annotations or {}), source

    def tree_flatten(self) -> tuple[tuple[Any, Any], Any]:
        return (self.parent, self.heights), (self.taxa, self.present)

    @classmethod
    def tree_unflatten(cls, fixed: Any, arrays: tuple[Any, Any]) -> TimeTree:
        return cls(*arrays, *fixed)

    @property
    def _times(self) -> Any:
        return self.heights

    def _like(self, parent: Any, times: Any, taxa: Sequence[str], annotations: Any) -> TimeTree:
        return TimeTree(parent, times, taxa, self.present, annotations, self.source)

    def _stacked(self, plain: Tree, batches: list[Any]) -> Tree:
        kinds = {(getattr(batch, "present", None), batch.num_nodes) for batch in batches}
        if len(kinds) > 1:
            return plain
        heights = [np.reshape(batch.heights, (-1, self.num_nodes)) for batch in batches]
        return self._like(plain.parent, np.concatenate(heights), plain.taxa, plain.annotations)

    @property
    def branch_lengths(self) -> Array:  # type: ignore[override]
        xp = namespace(self.parent, self.heights)
        heights = xp.asarray(self.heights)
        above = xp.take_along_axis(heights, xp.asarray(self.parent)[..., :-1], axis=-1)
        return above - heights[..., :-1]

    @property
    def root_height(self) -> Array:
        return self.heights[..., -1]

    @property
    def dates(self) -> Array:
        """Of every node."""
        return self.present - self.heights

    @property
    def root_date(self) -> Array:
        return self.present - self.root_height

    def has_clade(self, names: Iterable[str]) -> Array:
        """Whether some node is the ancestor of these taxa and of no others."""
        return self.common_ancestor(names)[1]

    def mrca_height(self, names: Iterable[str]) -> Array:
        """The height of the most recent common ancestor of these taxa."""
        node = self.common_ancestor(names)[0]
        return jnp.take_along_axis(jnp.asarray(self.heights), node[..., None], axis=-1)[..., 0]

    def mrca_date(self, names: Iterable[str]) -> Array:
        return self.present - self.mrca_height(names)

    def common_ancestor(self, names: Iterable[str]) -> tuple[Array, Array]:
        """The number of the most recent one, and whether it is the ancestor of no other taxa."""
        counted = np.zeros((self.num_nodes, 2), dtype=np.int32)
        counted[find_taxa(names, self.taxa, self.source), 0] = counted[: len(self.taxa), 1] = 1
        if not counted[:, 0].any():
            raise ValueError("A clade needs at least one taxon.")
        return _smallest_clade(self.parent, counted)


@jax.jit
@partial(jnp.vectorize, signature="(n),(n,2)->(),()")
def _smallest_clade(parent: Array, counted: Array) -> tuple[Array, Array]:
    """The lowest node above all the members, and whether it is above no other tip."""
    members, tips = reduce_subtrees(parent, counted).T
    node = jnp.argmin(jnp.where(members == members[-1], tips, len(parent)))
    return node, tips[node] == members[-1]


def summaries(trees: Mapping[str, Tree]) -> dict[str, Any]:
    """The numbers that stand for each tree among samples, by names made from its site's."""
    found = {f"{name}_length": tree.total_length for name, tree in trees.items()}
    for name, tree in trees.items():
        if isinstance(tree, TimeTree):
            found |= {f"{name}_root_height": tree.root_height, f"{name}_root_date": tree.root_date}
    return found

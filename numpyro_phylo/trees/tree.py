"""The tree value."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_phylo.compiled.arrays import is_concrete
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import find_taxa, match_taxa
from numpyro_phylo.trees.newick import format_newick
from numpyro_phylo.trees.traversal import reduce_subtrees


@jax.tree_util.register_pytree_node_class
class Tree:
    """An unrooted tree with branch lengths, or a batch of them on the same taxa.

    Nodes 0 to n - 1 are the taxa, and the last node is where the tree hangs. A sampled tree is
    binary, with 2n - 3 branches. A tree from a file keeps the root and polytomies it was written
    with. In a batch of trees of different sizes, the unused nodes also have parent -1.

    :param parent: integers of shape (..., nodes), with -1 for the last node.
    :param branch_lengths: shape (..., nodes - 1), the branch above each node. NaN is "not given".
    :param taxa: the names of the tips.
    :param annotations: for each key, an object array of shape (..., nodes), with None where a node
        has no value. A batch may hold floats as such, with NaN for none. They are not part of the
        pytree, so JAX transformations drop them.
    :param source: what messages call this tree, usually its file.
    """

    def __init__(
        self,
        parent: Any,
        branch_lengths: Any,
        taxa: Iterable[str],
        annotations: Mapping[str, np.ndarray] | None = None,
        source: str = "the tree",
    ) -> None:
        self.parent = parent
        self.branch_lengths = branch_lengths
        self.taxa = tuple(taxa)
        self.annotations = dict(annotations or {})
        self.source = source

    def tree_flatten(self) -> tuple[tuple[Any, Any], tuple[str, ...]]:
        return (self.parent, self.branch_lengths), self.taxa

    @classmethod
    def tree_unflatten(cls, taxa: tuple[str, ...], arrays: tuple[Any, Any]) -> Tree:
        return cls(*arrays, taxa)

    # What a subclass that stores other times than lengths overrides.

    @property
    def _times(self) -> Any:
        return self.branch_lengths

    def _like(self, parent: Any, times: Any, taxa: Sequence[str], annotations: Any) -> Tree:
        return Tree(parent, times, taxa, annotations, self.source)

    def _stacked(self, plain: Tree, batches: list[Any]) -> Tree:
        return plain

    @property
    def num_nodes(self) -> int:
        return self.parent.shape[-1]

    @property
    def num_branches(self) -> int:
        return self.num_nodes - 1

    @property
    def total_length(self) -> Array:
        return self.branch_lengths.sum(axis=-1)

    @property
    def has_lengths(self) -> bool:
        """Whether every branch has one. A file may leave them out."""
        return bool(np.isfinite(self.branch_lengths).all())

    @property
    def has_root(self) -> bool:
        """Whether its last node is an ancestor, and not just where an unrooted tree hangs."""
        if not is_concrete(self.parent):
            return self.num_nodes >= 2 * len(self.taxa) - 1
        num_children = (np.asarray(self.parent) == self.num_branches).sum(axis=-1)
        return self.num_nodes > 2 and bool((num_children <= 2).all())

    def has_clade(self, names: Iterable[str]) -> Array:
        """Whether some branch separates exactly these taxa from the others."""
        members = np.zeros(self.num_nodes, dtype=np.int32)
        members[find_taxa(names, self.taxa, self.source)] = 1
        return _has_split(self.parent, members, len(self.taxa))

    def to_newick(self, annotations: bool = True) -> str:
        """One tree as Newick text, with the shortest digits that read back the same."""
        if self.batch_shape:
            raise ValueError(
                f"This is a batch of shape {self.batch_shape}. Pick one, as in "
                "trees[0].to_newick(), or use write_trees."
            )
        return format_newick(
            np.asarray(self.parent),
            np.asarray(self.branch_lengths),
            self.taxa,
            self.annotations if annotations else {},
        )

    def with_taxa(self, taxa: Sequence[str], source: str = "the model") -> Tree:
        """The same tree with its tips numbered in the order of `taxa`."""
        if tuple(taxa) == self.taxa:
            return self
        old = np.arange(self.num_nodes)
        old[: len(self.taxa)] = match_taxa(taxa, source, self.taxa, self.source)
        annotations = {key: values[..., old] for key, values in self.annotations.items()}
        if self.num_nodes == 2:
            old.sort()  # One branch joins the two tips, whichever comes first.
        times = self._times[..., old[: self._times.shape[-1]]]
        return self._like(self.parent[..., old], times, taxa, annotations)

    # NumPyro and ArviZ take a sample site's value for an array.

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.parent.shape[:-1]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.parent.shape, 2)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self._times.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = np.zeros(self.shape, dtype or self.dtype)
        array[..., 0], array[..., : self._times.shape[-1], 1] = self.parent, self._times
        return array

    def __jax_array__(self) -> Array:
        times = jnp.zeros(self.parent.shape).at[..., : self._times.shape[-1]].set(self._times)
        return jnp.stack([self.parent, times], axis=-1)

    # A batch is a sequence of trees.

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError("A single tree has no len(). Use len(tree.taxa) or tree.total_length.")
        return self.batch_shape[0]

    def __bool__(self) -> bool:
        return 0 not in self.batch_shape

    def __iter__(self) -> Iterator[Tree]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Tree:
        index = (*(index if isinstance(index, tuple) else (index,)), slice(None))
        if not self.batch_shape:
            raise TypeError("A single tree cannot be indexed.")
        arrays = self.parent, self._times
        if not is_concrete(arrays, index):
            return jax.tree.map(lambda array: jnp.asarray(array)[index], self)
        parent, times = (np.asarray(array)[index] for array in arrays)
        annotations = {key: values[index] for key, values in self.annotations.items()}
        if parent.ndim == 1:
            annotations = {key: as_objects(values) for key, values in annotations.items()}
        return self._like(parent, times, self.taxa, annotations)._without_padding()

    def with_batch_shape(self, *batch_shape: int) -> Tree:
        """Known trees with other batch axes, as NumPy arrays that need not be copies."""

        def reshaped(array: Any, dtype: Any) -> np.ndarray:
            return np.asarray(array, dtype).reshape(*batch_shape, np.shape(array)[-1])

        annotations = {key: reshaped(values, None) for key, values in self.annotations.items()}
        parent, times = reshaped(self.parent, np.int32), reshaped(self._times, float)
        return self._like(parent, times, self.taxa, annotations)

    def _without_padding(self) -> Tree:
        used = (self.parent >= 0).any(axis=tuple(range(len(self.batch_shape))))
        used[-1] = True
        if used.all():
            return self
        parent = self.parent[..., used]
        parent = np.where(parent < 0, -1, np.cumsum(used, dtype=parent.dtype)[parent] - 1)
        annotations = {key: values[..., used] for key, values in self.annotations.items()}
        lengths = self.branch_lengths[..., used[:-1]]
        return Tree(parent, lengths, self.taxa, annotations, self.source)

    def __repr__(self) -> str:
        batch = getattr(self.parent, "shape", ())[:-1]
        rest = f", batch shape {batch}" if batch else ""
        return f"{type(self).__name__}({len(self.taxa)} taxa{rest})"


@partial(jax.jit, static_argnums=2)
def _has_split(parent: Array, members: Array, num_taxa: int) -> Array:
    others = (jnp.arange(len(members)) < num_taxa) - members

    @partial(jnp.vectorize, signature="(n)->()")
    def check(parent: Array) -> Array:
        inside, outside = reduce_subtrees(parent, jnp.stack([members, others], axis=1)).T
        below = (inside == members.sum()) & (outside == 0)
        above = (inside == 0) & (outside == others.sum())
        return ((below | above) & (parent >= 0)).any()

    return check(parent)


def as_floats(values: np.ndarray) -> np.ndarray:
    """An annotation in a quarter of the memory, if it holds only floats."""
    if values.dtype == object and set(map(type, values.flat)) <= {float, type(None)}:
        return values.astype(float)
    return values


def as_objects(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), np.array(None), values) if values.dtype == float else values


def trees_among(values: Mapping[str, Any]) -> dict[str, Tree]:
    return {name: value for name, value in values.items() if isinstance(value, Tree)}


def stack_trees(trees: Tree | Iterable[Tree]) -> Tree:
    """One batch with a single axis, from a tree, a batch of any shape or a sequence of them."""
    if isinstance(trees, Tree):
        return trees.with_batch_shape(math.prod(trees.batch_shape))
    if not (batches := list(trees)):
        raise InputError("Expected at least one tree, found none.")
    first = batches[0]
    batches = [batch.with_taxa(first.taxa, first.source) for batch in batches]
    counts = [math.prod(batch.batch_shape) for batch in batches]
    shape = sum(counts), max(batch.num_nodes for batch in batches)
    root = shape[1] - 1
    parent = np.full(shape, -1, dtype=np.int32)
    lengths = np.zeros((shape[0], root))
    annotations: dict[str, np.ndarray] = {}
    for batch, count, stop in zip(batches, counts, np.cumsum(counts), strict=True):
        rows, size = slice(stop - count, stop), batch.num_branches
        above = np.asarray(batch.parent).reshape(count, size + 1)[:, :-1]
        parent[rows, :size] = np.where(above == size, root, above)
        lengths[rows, :size] = np.asarray(batch.branch_lengths).reshape(count, size)
        if size == 1 < root:
            parent[rows, 1] = root  # The second of two taxa is no longer the last node.
        for key, values in batch.annotations.items():
            if key not in annotations:
                are_floats = all(x.annotations.get(key, values).dtype == float for x in batches)
                annotations[key] = np.full(shape, np.nan if are_floats else None)
            values = as_objects(values) if annotations[key].dtype == object else values
            annotations[key][rows, [*range(size), root]] = values.reshape(count, size + 1)
    return first._stacked(Tree(parent, lengths, first.taxa, annotations, first.source), batches)

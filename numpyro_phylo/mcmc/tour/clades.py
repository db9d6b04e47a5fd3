"""Keys for sets of taxa, and an index from the clades of the current tree to their nodes.

A set's key is the exclusive or of random words, one for each taxon. The words are even, except that
taxon 0 has the key of all the others plus one. So the two sides of a split differ in the last bit.
"""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.mcmc.tour.links import NO_NODE

NO_KEY, _ONE = np.uint64(0), np.uint64(1)


@functools.cache
def taxon_keys(num_taxa: int) -> np.ndarray:
    keys = np.random.default_rng(0).integers(2**63, size=num_taxa, dtype=np.uint64) << _ONE
    keys[0] = np.bitwise_xor.reduce(keys[1:]) + _ONE
    return keys


@inlined
def holds_first_taxon(key: Any) -> bool:
    return key & _ONE == _ONE


@inlined
def far_side(key: Any) -> Any:
    """The side of the same split that lacks taxon 0."""
    return key & ~_ONE


@inlined
def bucket_of(key: Any, num_buckets: int) -> int:
    return int(np.intp(((key >> np.uint64(32)) * np.uint64(num_buckets)) >> np.uint64(32)))


class CladeIndex(NamedTuple):
    """A hash table with chaining. Each node is filed under the taxa behind its message."""

    keys: Any  # (nodes,)
    following: Any  # (nodes,): the next node in the same bucket
    first: Any  # (buckets,)


def index_memory(num_nodes: int) -> CladeIndex:
    kinds = (num_nodes, np.uint64), (num_nodes, np.int32), (4 * num_nodes, np.int32)
    return CladeIndex(*(jax.ShapeDtypeStruct((size,), dtype) for size, dtype in kinds))


@compiled
def clear(index: Any) -> None:
    for node in range(len(index.keys)):
        index.keys[node] = NO_KEY
    for bucket in range(len(index.first)):
        index.first[bucket] = NO_NODE


@compiled
def file_under(index: Any, node: int, key: Any) -> None:
    """`NO_KEY` takes the node out."""
    old = index.keys[node]
    if old == key:
        return
    if old != NO_KEY:
        bucket = bucket_of(old, len(index.first))
        before = index.first[bucket]
        if before == node:
            index.first[bucket] = index.following[node]
        else:
            while index.following[before] != node:
                before = index.following[before]
            index.following[before] = index.following[node]
    index.keys[node] = key
    if key != NO_KEY:
        bucket = bucket_of(key, len(index.first))
        index.following[node], index.first[bucket] = index.first[bucket], node


@inlined
def node_with(index: Any, key: Any) -> int:
    node = index.first[bucket_of(key, len(index.first))]
    while node != NO_NODE and index.keys[node] != key:
        node = index.following[node]
    return int(np.intp(node))

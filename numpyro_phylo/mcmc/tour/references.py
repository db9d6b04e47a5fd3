"""Laying out a partition for `sparse`. Its first column has a constant pattern in each lane."""

from typing import Any, NamedTuple

import numpy as np

from numpyro_phylo.compiled.arrays import bin_sums, namespace, pad_to_multiple
from numpyro_phylo.data.patterns import commonest_states
from numpyro_phylo.pruning.blocks import lanes_for
from numpyro_phylo.pruning.likelihood import is_sparse
from numpyro_phylo.target.surrogate import Partition

#: What ends a list of columns.
END = 2**30
# Moves are quicker in the sparse form if a taxon departs from the references in so few columns.
_MOST_DEPARTURES = 0.15


class Sparse(NamedTuple):
    is_used: Any  # (partitions,)
    references: Any  # (all patterns,): the lane of the first column that each is most like
    totals: Any  # (partitions, lanes): the weights, summed by reference
    departures: Any  # For each partition and taxon, the columns where it is unlike the references.
    starts: Any  # (partitions, taxa): where each of those lists starts
    tolerance: Any

    @classmethod
    def of(cls, references: list[Any], codes: list[Any], weights: list[Any], dtype: type) -> Sparse:
        """The lists have an entry for each partition. A dense one's references are None."""
        width, lists, by_pattern = lanes_for(dtype), [], []
        for own, each in zip(references, codes, strict=True):
            departs = np.zeros((len(each), 0)) if own is None else _departures(each, own, width)
            lists += [np.append(np.flatnonzero(row), END) for row in departs]
            by_pattern.append(np.zeros(each.shape[1], np.uint8) if own is None else own)
        totals = [bin_sums(*each, width) for each in zip(by_pattern, weights, strict=True)]
        sizes = np.array([*map(len, lists)])
        return cls(
            is_used=np.array([own is not None for own in references], np.int8),
            references=np.concatenate(by_pattern),
            totals=namespace(totals).asarray(totals, dtype),
            departures=np.concatenate(lists).astype(np.int32),
            starts=(sizes.cumsum() - sizes).reshape(len(references), -1),
            tolerance=np.array(2.0**-21 if dtype is np.float32 else 2.0**-40, dtype),
        )


def references_of(partition: Partition, width: int) -> np.ndarray | None:
    """Of each pattern, those of the first column included, or None if the dense form is better."""
    codes, allowed, _ = partition.patterns
    if not (isinstance(codes, np.ndarray) and is_sparse(partition.patterns, partition.backend)):
        return None
    states = commonest_states(codes, allowed.shape[1])
    references = pad_to_multiple(np.r_[np.arange(width, dtype=codes.dtype), states], (width,))
    codes = with_references(partition, width).patterns.codes
    is_quicker = _departures(codes, references, width)[:, 1:].mean() < _MOST_DEPARTURES
    return references if is_quicker or partition.backend == "sparse" else None


def with_references(partition: Partition, width: int) -> Partition:
    """A taxon with no data, such as the origin of a dated tree, has none in the references."""
    codes, allowed, _ = partition.patterns
    states = np.arange(width) % allowed.shape[1]
    is_blank = allowed.all(axis=1)[codes[:, :1]] & (codes == codes[:, :1]).all(axis=1)[:, None]
    first = np.where(is_blank, codes[:, :1], states).astype(codes.dtype)
    padding = np.repeat(first[:, :1], -codes.shape[1] % width, axis=1)
    patterns = partition.patterns._replace(codes=np.hstack([first, codes, padding]))
    weights = namespace(partition.weights).pad(partition.weights, (width, padding.shape[1]))
    return partition._replace(patterns=patterns, weights=weights)


def _departures(codes: np.ndarray, references: np.ndarray, width: int) -> np.ndarray:
    """Shape (taxa, columns). Every buffer holds the first column."""
    departs = (codes != codes[:, references]).reshape(len(codes), -1, width).any(axis=2)
    departs[:, 0] = True
    return departs

"""Laying out a surrogate's partitions for compiled moves."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import ShapeDtypeStruct

from numpyro_phylo.compiled.arrays import Unread, namespace, pad_to_multiple
from numpyro_phylo.compiled.vectors import TILE
from numpyro_phylo.mcmc.tour.references import Sparse, references_of, with_references
from numpyro_phylo.pruning.blocks import indicator_block, lanes_for
from numpyro_phylo.target.surrogate import Partition

# Past these, 32 bits lose too much: rare codon changes, a category against another, large counts.
_MAX_STATES, _MAX_TAXA_WITH_CATEGORIES, _MAX_SITES = 20, 250, 20_000

#: The most branches that a jump can rebuild.
LARGEST_REGION = 96


class Packed(NamedTuple):
    """Most arrays have one entry or one row for each partition. Rows are flat and zero-padded."""

    tiles: Any
    categories: Any
    terms: Any
    table_columns: Any
    columns: Any  # How many vectors its patterns fill.
    first_column: Any  # Where they start in `codes` and `weights`.
    first_tile: Any  # Where its blocks start in a buffer.
    exponents: Any  # (categories, terms): eigenvalue times rate
    projectors: Any  # (terms, states, states)
    freqs: Any  # (categories, states), times the category's weight
    indicators: Any  # A block with one lane for each code.
    codes: Any  # (taxa, all patterns)
    weights: Any  # (all patterns,)
    sparse: Any  # A `Sparse`, or None if no partition is.


class Buffers(NamedTuple):
    pool: Any  # Each row holds one message: a block for each partition and category.
    table: Any
    steps: Any  # One number for each category and term.
    matrices: Any  # One for each category.
    exact_matrices: Any  # The same in 64 bits, while they are summed.
    columns: Any  # For sparse partitions: those that each buffer holds.
    bases: Any  # (categories + 1, lanes)


def num_buffers(num_taxa: int) -> int:
    """A block of ones, a message for each node, and spares for a jump or the deepest search."""
    return 1 + (2 * num_taxa - 2) + max(num_taxa + 2, min(2 * num_taxa, LARGEST_REGION))


def precision_for(partitions: Sequence[Partition]) -> type:
    """Messages are rescaled and sums are taken in 64 bits, so 32 bits usually serve."""
    for partition in partitions:
        tree, substitution, _, _ = partition.evolution
        has_categories = len(partition.evolution.categories()[0]) > 1
        if (
            partition.is_heavy
            or substitution.num_states > _MAX_STATES
            or (has_categories and len(tree.taxa) > _MAX_TAXA_WITH_CATEGORIES)
            or len(partition.patterns.pattern_of_site) > _MAX_SITES
        ):
            return np.float64
    return np.float32


def pack(partitions: Sequence[Partition], num_taxa: int) -> tuple[Packed, Buffers]:
    dtype = precision_for(partitions)
    width = lanes_for(dtype)
    exponents, projectors, freqs, indicators, codes, weights = ([] for _ in range(6))  # type: ignore[var-annotated]
    references = [references_of(partition, width) for partition in partitions]
    for partition, reference in zip(partitions, references, strict=True):
        partition = partition if reference is None else with_references(partition, width)
        _, substitution, _, clock_rate = partition.evolution
        rates, mixture = partition.evolution.categories()
        spectrum = substitution.spectrum()
        exponents.append((rates * clock_rate)[:, None] * spectrum.eigenvalues)
        projectors.append(pad_to_multiple(spectrum.projectors, (TILE, TILE)))
        freqs.append(pad_to_multiple(mixture[:, None] * substitution.freqs, (TILE,)))
        indicators.append(indicator_block(partition.patterns.trimmed().allowed, dtype))
        codes.append(pad_to_multiple(partition.patterns.codes, (width,)))
        weights.append(pad_to_multiple(partition.weights, (width,)))

    def sizes(arrays: list[Any], axis: int) -> np.ndarray:
        return np.array([array.shape[axis] for array in arrays], dtype=np.int64)

    tiles, categories, columns = sizes(indicators, 0), sizes(freqs, 0), sizes(weights, 0) // width
    table_columns = sizes(indicators, 1)
    message_tiles = categories * tiles * np.maximum(columns, table_columns)
    are_sparse = np.array([each is not None for each in references], bool)
    message_tiles += are_sparse * -(-categories * columns // TILE)  # These hold the scales.
    packed = Packed(
        tiles,
        categories,
        terms=sizes(projectors, 0),
        table_columns=table_columns,
        columns=columns,
        first_column=columns.cumsum() - columns,
        first_tile=message_tiles.cumsum() - message_tiles,
        exponents=_rows(exponents, np.float64),
        projectors=_rows(projectors, np.float64),
        freqs=_rows(freqs, dtype),
        indicators=_rows(indicators, dtype),
        codes=namespace(codes).concatenate([np.zeros((num_taxa, 0), np.uint8), *codes], axis=1),
        weights=namespace(weights).concatenate([np.zeros(0), *weights]).astype(dtype),
        sparse=Sparse.of(references, codes, weights, dtype) if are_sparse.any() else None,
    )
    message_size = message_tiles.sum() * TILE * width
    matrices_size = (categories * (TILE * tiles) ** 2).max(initial=1)
    return packed, Buffers(
        pool=Unread((num_buffers(num_taxa), message_size), dtype),
        table=ShapeDtypeStruct(packed.indicators.shape[1:], dtype),
        steps=ShapeDtypeStruct(packed.exponents.shape[1:], np.float64),
        matrices=ShapeDtypeStruct((matrices_size,), dtype),
        exact_matrices=ShapeDtypeStruct((matrices_size,), np.float64),
        columns=Unread((num_buffers(num_taxa), are_sparse.any() * (columns + 1).sum()), np.int32),
        bases=ShapeDtypeStruct((categories.max(initial=1) + 1, width), dtype),
    )


def _rows(arrays: list[Any], dtype: type) -> Any:
    size = max((array.size for array in arrays), default=0)
    rows = [pad_to_multiple(array.ravel(), (size,)) for array in arrays]
    return namespace(rows).asarray(rows, dtype).reshape(len(rows), size)

"""The compiled kernels as JAX functions of one part of the patterns."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from numpyro_phylo.compiled import ffi
from numpyro_phylo.compiled.arrays import floats, pad_to_multiple
from numpyro_phylo.compiled.vectors import TILE, VECTOR_BYTES
from numpyro_phylo.pruning import kernel, sparse_kernel
from numpyro_phylo.pruning.blocks import lanes_for
from numpyro_phylo.pruning.branches import NUM_SPECIAL
from numpyro_phylo.pruning.by_site import WORD, Data
from numpyro_phylo.pruning.process import Process
from numpyro_phylo.pruning.schedule import max_slots, schedule_memory

_LANES = lanes_for(np.float64)
# Longer blocks spread the cost of each join, but the few being joined must stay in cache.
_BLOCK_BYTES = 8192
_MIN_COLUMNS = 16
# Past this, blocks are shortened. A larger allocation is mapped afresh, page by page, at each call.
_POOL_BYTES = 12 * 2**20
_SPARSE_WORDS, _FEWEST_ENTRIES_PER_NODE = 8, 12


def run(
    process: Process,
    data: Data,
    with_gradient: bool,
    part: Any,
    num_parts: int,
    num_threads: int = 1,
) -> tuple[Array, Process]:
    """The patterns of other parts get zero, and add nothing to the gradient."""
    num_states, num_words = len(process.freqs), -(-len(data.weights) // WORD)
    process = process._replace(transition=pad_to_multiple(process.transition, (TILE, TILE)))
    shares = np.arange(num_words) * num_parts * num_threads // num_words
    todo = (shares == num_threads * part + np.arange(num_threads)[:, None]).astype(np.int8)
    gradient = jax.tree.map(lambda x: floats(len(x) * with_gradient, *x.shape[1:]), process)
    outputs = floats(len(data.weights)), gradient
    rows = (_dense if data.changes is None else _sparse)(process, data, jnp.asarray(todo), outputs)
    values, gradient = jax.tree.map(lambda x: functools.reduce(jnp.add, x), rows)
    return values, gradient._replace(transition=gradient.transition[..., :num_states, :num_states])


def _for_threads(count: int, memory: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape), x.dtype), memory)


def _dense(process: Process, data: Data, todo: Any, outputs: Any) -> tuple[Array, Process]:
    num_categories, padded_states = process.transition.shape[1:3]
    (num_taxa, num_patterns), with_gradient = data.codes.shape, outputs[1].freqs.size > 0
    schedule = schedule_memory(len(data.structure))

    tiles = len(data.indicators)
    columns = max(_BLOCK_BYTES // (padded_states * VECTOR_BYTES), _MIN_COLUMNS)
    num_blocks = -(-num_patterns // (columns * _LANES))
    columns = -(-num_patterns // (num_blocks * _LANES))
    num_slots = max_slots(len(data.structure)) * (num_categories if with_gradient else 1)
    least, most = (num_slots * kernel.slot_size.py_func(tiles, each) for each in (1, columns))
    scratch = kernel.Scratch(
        pool=floats(max(least, min(most, _POOL_BYTES // (TILE * VECTOR_BYTES))), TILE, _LANES),
        temporary=floats(kernel.NUM_TEMPORARY, tiles, columns, TILE, _LANES),
        tables=floats(num_categories, num_taxa, *data.indicators.shape),
        bounds=floats(num_categories, len(schedule.order)),
        per_category=floats(2, num_categories, columns, _LANES),
        matrices=floats(NUM_SPECIAL, padded_states, padded_states),
    )
    memory = todo, *_for_threads(len(todo), (*outputs, schedule, scratch))
    return ffi.call(kernel.prune, (process, data._replace(changes=None)), memory, by_rows=True)[1:3]


def _sparse(process: Process, data: Data, todo: Any, outputs: Any) -> tuple[Array, Process]:
    num_categories, num_nodes = len(process.category_weights), len(data.structure)
    schedule, block = schedule_memory(num_nodes), WORD * _SPARSE_WORDS
    entries = _POOL_BYTES // (8 * TILE * (num_categories + 1))
    entries = min(max(entries, _FEWEST_ENTRIES_PER_NODE * num_nodes), (num_nodes + 3) * block)
    scratch = sparse_kernel.Scratch(
        messages=floats(num_categories, entries, TILE),
        adjoints=floats(entries, TILE),
        steps=jax.ShapeDtypeStruct((entries,), np.uint8),
        changes=jax.ShapeDtypeStruct((len(schedule.order) + 1, _SPARSE_WORDS), np.int64),
        spans=jax.ShapeDtypeStruct((len(schedule.order) + 1, 2), np.int64),
        slopes=floats(block),
        matrices=floats(NUM_SPECIAL, TILE, TILE),
    )
    inputs = process, data, data.indicators[0].swapaxes(1, 2).reshape(-1, TILE)
    results, memory = _for_threads(len(todo), (outputs, (schedule, scratch)))
    memory = *results, todo, *memory
    *found, todo, _, _ = ffi.call(sparse_kernel.prune_sparse, inputs, memory, by_rows=True)

    def finish(found: Any) -> Any:
        return jax.tree.map(jnp.add, found, _dense(process, data, todo, outputs))

    return lax.cond(todo.any(), finish, lambda found: found, tuple(found))

"""The compiled kernel of generalized pruning as differentiable JAX functions."""

from typing import Any

import jax
import numpy as np
from jax import Array

from numpyro_phylo.compiled import ffi
from numpyro_phylo.compiled.arrays import floats, pad_to_multiple
from numpyro_phylo.compiled.vectors import TILE
from numpyro_phylo.dag_pruning import plain
from numpyro_phylo.dag_pruning.composite_kernel import Results, prune_dag
from numpyro_phylo.dag_pruning.messages import LANES, Memory, slot_bytes
from numpyro_phylo.dag_pruning.plain import Inputs
from numpyro_phylo.pruning.by_site import Data, by_site

# Longer blocks spread the cost of each edge, but the messages should stay in cache.
_POOL_BYTES, _FEWEST_COLUMNS, _MOST_COLUMNS = 12 * 2**20, 4, 32


def _run(matrices: Array, data: Data, with_gradient: bool, with_edges: bool) -> Results:
    (num_edges, categories, states, _), num_slots = matrices.shape, len(data.structure.slots)
    padded, tiles = pad_to_multiple(matrices, (TILE, TILE)), len(data.indicators)
    columns = _POOL_BYTES // (num_slots * slot_bytes(categories, tiles, 1))
    columns = min(max(columns, _FEWEST_COLUMNS), _MOST_COLUMNS, len(data.weights) // LANES)
    results = Results(
        floats(len(data.weights)),
        floats(num_edges * with_gradient, *padded.shape[1:]),
        floats(num_edges * with_edges),
    )
    memory = Memory.of(num_slots, categories, tiles, columns)
    is_sent = jax.ShapeDtypeStruct((num_slots,), np.int8)
    inputs = padded, data._replace(structure=data.structure.wiring)
    results = ffi.call(prune_dag, inputs, (results, memory, is_sent))[0]
    return results._replace(gradient=results.gradient[..., :states, :states])


site_log_likelihoods = by_site(
    lambda matrices, data, with_gradient: _run(matrices, data, with_gradient, False)[:2],
    plain.site_log_likelihoods,
)


@jax.custom_jvp
def edge_log_likelihoods(matrices: Array, inputs: Inputs) -> Array:
    return _run(matrices, Data.of(*inputs), False, True).of_edges


@edge_log_likelihoods.defjvp
def _edge_jvp(primals: Any, tangents: Any) -> Any:
    return jax.jvp(lambda x: plain.edge_log_likelihoods(x, primals[1]), primals[:1], tangents[:1])

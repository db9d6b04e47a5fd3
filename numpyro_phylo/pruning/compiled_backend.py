"""The compiled kernel as a differentiable JAX function."""

from typing import Any

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from numpyro_phylo.compiled import ffi
from numpyro_phylo.compiled.arrays import bin_sums, pad_to_multiple
from numpyro_phylo.compiled.derivatives import with_fast_gradient
from numpyro_phylo.compiled.vectors import TILE, VECTOR_BYTES
from numpyro_phylo.data.patterns import SitePatterns
from numpyro_phylo.pruning import jax_backend
from numpyro_phylo.pruning.blocks import indicator_block, lanes_for
from numpyro_phylo.pruning.kernel import NUM_TEMPORARY, Data, Scratch, prune, slot_size
from numpyro_phylo.pruning.process import Process
from numpyro_phylo.pruning.schedule import max_slots, schedule_memory

_LANES = lanes_for(np.float64)
# Longer blocks spread the cost of each join, but the few being joined must stay in cache.
_BLOCK_BYTES = 8192
_MIN_COLUMNS = 16
# Past this, blocks are shortened. A larger allocation is mapped afresh, page by page, at each call.
_POOL_BYTES = 12 * 2**20

_Inputs = tuple[Data, SitePatterns]


def site_log_likelihoods(process: Process, data: tuple[Array, SitePatterns]) -> Array:
    parent, (codes, allowed, pattern_of_site) = data
    codes = pad_to_multiple(codes, (_LANES,))
    counts = bin_sums(pattern_of_site, np.ones(len(pattern_of_site)), codes.shape[1])
    packed = Data(parent, codes, indicator_block(allowed, float), counts)
    return _site_log_likelihoods(process, (packed, SitePatterns(codes, allowed, pattern_of_site)))


def _floats(*shape: int) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(shape, np.float64)


def _run(process: Process, data: Data, with_gradient: bool) -> tuple[Array, Process]:
    num_states = len(process.freqs)
    process = process._replace(transition=pad_to_multiple(process.transition, (TILE, TILE)))
    num_categories, padded_states = process.transition.shape[1:3]
    num_taxa, num_patterns = data.codes.shape
    schedule = schedule_memory(len(data.parent))

    tiles = len(data.indicators)
    columns = max(_BLOCK_BYTES // (padded_states * VECTOR_BYTES), _MIN_COLUMNS)
    num_blocks = -(-num_patterns // (columns * _LANES))
    columns = -(-num_patterns // (num_blocks * _LANES))
    num_slots = max_slots(len(data.parent)) * (num_categories if with_gradient else 1)
    least, most = (num_slots * slot_size.py_func(tiles, each) for each in (1, columns))
    scratch = Scratch(
        pool=_floats(max(least, min(most, _POOL_BYTES // (TILE * VECTOR_BYTES))), TILE, _LANES),
        temporary=_floats(NUM_TEMPORARY, tiles, columns, TILE, _LANES),
        tables=_floats(num_categories, num_taxa, *data.indicators.shape),
        bounds=_floats(num_categories, len(schedule.order)),
        per_category=_floats(2, num_categories, columns, _LANES),
        matrices=_floats(3, padded_states, padded_states),
    )
    gradient = jax.tree.map(lambda x: _floats(len(x) * with_gradient, *x.shape[1:]), process)
    outputs = _floats(num_patterns), gradient, schedule, scratch
    values, gradient, _, _ = ffi.call(prune, (process, data), outputs)
    return values, gradient._replace(transition=gradient.transition[..., :num_states, :num_states])


def _by_site(values: Array, patterns: SitePatterns) -> Array:
    return values.at[patterns.pattern_of_site].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )


def _reference(process: Process, inputs: _Inputs) -> Array:
    return jax_backend.site_log_likelihoods(process, (inputs[0].parent, inputs[1]))


def _value(process: Process, inputs: _Inputs) -> Array:
    return _by_site(_run(process, inputs[0], with_gradient=False)[0], inputs[1])


def _value_and_gradient(process: Process, inputs: _Inputs) -> tuple[Array, Process]:
    values, gradient = _run(process, inputs[0], with_gradient=True)
    return _by_site(values, inputs[1]), gradient


# Under a plain vmap, both arms of the condition would run.
@jax.custom_batching.sequential_vmap
def _pullback(process: Process, inputs: _Inputs, of_sum: Process, cotangent: Array) -> Any:
    """Sites nearly always count equally, and then the forward pass has found the gradient."""
    data, patterns = inputs

    def reuse() -> Process:
        return jax.tree.map(lambda gradient: cotangent[0] * gradient, of_sum)

    def run_again() -> Process:
        weights = bin_sums(patterns.pattern_of_site, cotangent, len(data.weights))
        return _run(process, data._replace(weights=weights), with_gradient=True)[1]

    return lax.cond((cotangent == cotangent[0]).all(), reuse, run_again)


_site_log_likelihoods = with_fast_gradient(_reference, _value, _value_and_gradient, _pullback)

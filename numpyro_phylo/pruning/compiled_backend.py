"""The compiled kernel as a differentiable JAX function."""

import jax
import numpy as np
from jax import Array

from numpyro_phylo.compiled import ffi
from numpyro_phylo.compiled.arrays import floats, pad_to_multiple
from numpyro_phylo.compiled.vectors import TILE, VECTOR_BYTES
from numpyro_phylo.pruning import jax_backend
from numpyro_phylo.pruning.blocks import lanes_for
from numpyro_phylo.pruning.by_site import Data, by_site
from numpyro_phylo.pruning.kernel import NUM_TEMPORARY, Scratch, prune, slot_size
from numpyro_phylo.pruning.process import Process
from numpyro_phylo.pruning.schedule import max_slots, schedule_memory

_LANES = lanes_for(np.float64)
# Longer blocks spread the cost of each join, but the few being joined must stay in cache.
_BLOCK_BYTES = 8192
_MIN_COLUMNS = 16
# Past this, blocks are shortened. A larger allocation is mapped afresh, page by page, at each call.
_POOL_BYTES = 12 * 2**20


def _run(process: Process, data: Data, with_gradient: bool) -> tuple[Array, Process]:
    num_states = len(process.freqs)
    process = process._replace(transition=pad_to_multiple(process.transition, (TILE, TILE)))
    num_categories, padded_states = process.transition.shape[1:3]
    num_taxa, num_patterns = data.codes.shape
    schedule = schedule_memory(len(data.structure))

    tiles = len(data.indicators)
    columns = max(_BLOCK_BYTES // (padded_states * VECTOR_BYTES), _MIN_COLUMNS)
    num_blocks = -(-num_patterns // (columns * _LANES))
    columns = -(-num_patterns // (num_blocks * _LANES))
    num_slots = max_slots(len(data.structure)) * (num_categories if with_gradient else 1)
    least, most = (num_slots * slot_size.py_func(tiles, each) for each in (1, columns))
    scratch = Scratch(
        pool=floats(max(least, min(most, _POOL_BYTES // (TILE * VECTOR_BYTES))), TILE, _LANES),
        temporary=floats(NUM_TEMPORARY, tiles, columns, TILE, _LANES),
        tables=floats(num_categories, num_taxa, *data.indicators.shape),
        bounds=floats(num_categories, len(schedule.order)),
        per_category=floats(2, num_categories, columns, _LANES),
        matrices=floats(3, padded_states, padded_states),
    )
    gradient = jax.tree.map(lambda x: floats(len(x) * with_gradient, *x.shape[1:]), process)
    outputs = floats(num_patterns), gradient, schedule, scratch
    values, gradient, _, _ = ffi.call(prune, (process, data), outputs)
    return values, gradient._replace(transition=gradient.transition[..., :num_states, :num_states])


site_log_likelihoods = by_site(_run, jax_backend.site_log_likelihoods)

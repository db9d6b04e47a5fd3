"""A block of moves, as one compiled call."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_phylo.compiled import ffi, random
from numpyro_phylo.compiled.language import by_reference, compiled
from numpyro_phylo.mcmc.state import Tally
from numpyro_phylo.mcmc.tour import links, partials, places, steps
from numpyro_phylo.mcmc.tour.clades import index_memory, taxon_keys
from numpyro_phylo.mcmc.tour.dated import Clock, clock_memory
from numpyro_phylo.mcmc.tour.guide import Guide, notes_memory, record
from numpyro_phylo.mcmc.tour.messages import Messages, ledger_memory
from numpyro_phylo.mcmc.tour.packing import Buffers, Packed
from numpyro_phylo.mcmc.tour.region import region_memory
from numpyro_phylo.mcmc.tour.scout import scout
from numpyro_phylo.mcmc.tour.timeline import ORIGIN, timeline_memory
from numpyro_phylo.mcmc.tour.walk import Walk, sweep_length
from numpyro_phylo.target.priors import HeightTable, LengthTable
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.traversal import canonical_numbering
from numpyro_phylo.trees.tree import Tree


class Plan(NamedTuple):
    moves: tuple[Any, ...]
    rates: Any  # How often a step attempts each.
    num_steps: Any
    step_size: Any
    is_learning: Any = False  # Whether the guide records about one tree in each sweep.
    num_scouts: Any = 0


class Outcome(NamedTuple):
    tree: Tree
    gain: Array  # How much higher the surrogate's log density is.
    guide: Guide
    tally: Tally


class _Memory(NamedTuple):
    links: Any
    buffers: Any
    labels: Any
    ledger: Any
    clade_index: Any
    places: Any
    region: Any
    notes: Any
    clock: Any
    timeline: Any


def run_block(
    seed: Array,
    tree: Tree,
    plan: Plan,
    surrogate: tuple[LengthTable | HeightTable, Packed, Buffers],
    guide: Guide,
    tally: Tally,
) -> Outcome:
    (prior, packed, buffers), given = surrogate, (tree.parent, tree.branch_lengths)
    if isinstance(tree, TimeTree):
        assert isinstance(prior, HeightTable)
        prior = prior._replace(heights=tree.heights, order=jnp.argsort(tree.heights))
        given = _under_origin(tree, prior.rates[:-1])
    size = len(given[0])
    dated_size = size if isinstance(tree, TimeTree) else 0
    memory = _Memory(
        links.links_memory(size),
        buffers,
        partials.labels_memory(buffers.pool.shape[0]),
        ledger_memory(size, buffers.pool.shape[0]),
        index_memory(size),
        places.places_memory(size),
        region_memory(),
        notes_memory(size),
        clock_memory(dated_size),
        timeline_memory(dated_size),
    )
    kinds = (size, np.int32), (size, np.float64), (1, np.float64)
    result = tuple(jax.ShapeDtypeStruct((length,), dtype) for length, dtype in kinds)
    inputs = seed, (*given, taxon_keys(size // 2 + 1)), plan, prior, packed
    (parent, lengths, gain), guide, tally, memory = ffi.call(
        _run_block, inputs, (result, guide, tally, memory)
    )
    if isinstance(tree, TimeTree):
        return Outcome(_by_labels(memory.clock, tree), gain[0], guide, tally)
    parent, lengths = canonical_numbering(parent, lengths)
    return Outcome(Tree(parent, lengths, tree.taxa), gain[0], guide, tally)


def _under_origin(tree: TimeTree, rates: Array) -> tuple[Array, Array]:
    parent = jnp.append(np.int32(tree.num_nodes), tree.parent + 1)
    return parent, jnp.append(0.0, tree.branch_lengths * rates)


def _by_labels(clock: Clock, old: TimeTree) -> TimeTree:
    nodes = slice(1, old.num_nodes + 1)
    numbers = (clock.labels.at[ORIGIN].set(0) - 1).astype(old.parent.dtype)
    parent = jnp.zeros_like(old.parent).at[numbers[nodes]].set(numbers[clock.up[nodes]])
    heights = jnp.zeros_like(old.heights).at[numbers[nodes]].set(clock.heights[nodes])
    return TimeTree(parent, heights, old.taxa, old.present)


@compiled
def _run_block(
    seed: Any,
    given: Any,
    plan: Plan,
    prior: Any,
    packed: Packed,
    result: Any,
    guide: Guide,
    counts: Tally,
    memory: _Memory,
) -> None:
    parent, lengths, keys = given
    arrays = by_reference(packed), by_reference(memory.buffers), by_reference(memory.labels)
    tree, pool = by_reference(memory.links), by_reference(partials.Partials(*arrays, keys, 0.0))
    messages = Messages(tree, pool, by_reference(memory.ledger), by_reference(memory.clade_index))
    rng, notes = by_reference(random.Generator(seed)), by_reference(memory.notes)
    walk = by_reference(
        Walk(
            links=tree,
            partials=pool,
            messages=by_reference(messages),
            prior=by_reference(prior),
            clock=by_reference(memory.clock),
            timeline=by_reference(memory.timeline),
            guide=by_reference(guide),
            places=by_reference(memory.places),
            region=by_reference(memory.region),
            rng=rng,
            step_size=plan.step_size,
            power=1.0,
            is_learning=False,
            behind=0,
            ahead=0,
            total_length=0.0,
            likelihood=0.0,
            gain=0.0,
            benefit=0.0,
        )
    )
    partials.reset(pool)
    places.reset(walk.places)

    for _ in range(plan.num_scouts):
        steps.start(walk, parent, lengths)
        scout(walk, notes)
    steps.start(walk, parent, lengths)
    walk.is_learning, tally = plan.is_learning, by_reference(counts)
    for _ in range(plan.num_steps):
        steps.take_step(walk, plan.moves, plan.rates, tally)
        if plan.is_learning and random.below(rng, sweep_length(walk)) == 0:
            record(walk, notes, False)
    links.export(tree, result[0], result[1])
    result[2][0] = walk.gain

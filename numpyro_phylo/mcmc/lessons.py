"""Teaching the guide of jumps and guided regrafts the trees of a DAG or an earlier run."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random

from numpyro_phylo.mcmc.moves import MoveSet
from numpyro_phylo.mcmc.state import Tally
from numpyro_phylo.mcmc.tour.block import Plan, run_block
from numpyro_phylo.mcmc.tour.guide import Guide
from numpyro_phylo.mcmc.tuning import steps_in_sweep
from numpyro_phylo.subsplits.dag import SubsplitDAG
from numpyro_phylo.trees.traversal import canonical_numbering, hung_beside
from numpyro_phylo.trees.tree import Tree

_NUM_TREES, _SETTLING_SWEEPS, _RECORDED_SWEEPS = 300, 6, 2
# The chain finds the probable trees itself. The lesson is for the others.
_FLATTENING = 0.5


def taught_by_dag(
    rng_key: Array,
    dag: SubsplitDAG,
    tree: Tree,
    tables: Any,
    step_size: Any,
    guide: Guide,
    is_due: Array,
) -> Guide:
    """Give each of some draws lengths that suit it, and record it as a scout's tree would be."""
    flattened = dag.with_logits(_FLATTENING * dag.log_probs)
    steps = MoveSet(None, may_hold=False).steps  # Their kernel is usually compiled already.
    rates = np.array([step.name == "length" for step in steps], float)
    tally = Tally.empty(len(steps))

    def block(i: Array, carry: tuple[Array, Guide]) -> tuple[Array, Guide]:
        (lengths, guide), is_recorded = carry, i % 2 == 1
        key = random.fold_in(rng_key, i // 2)
        drawn = flattened.sample(key).with_taxa(tree.taxa, "the tree")
        parent, _ = canonical_numbering(*hung_beside(0, drawn.parent, lengths))
        sweeps = jnp.where(is_recorded, _RECORDED_SWEEPS, _SETTLING_SWEEPS)
        num_steps = sweeps * steps_in_sweep(len(tree.taxa))
        plan = Plan(tuple(x.settings for x in steps), rates, num_steps, step_size, is_recorded)
        seed = random.bits(random.fold_in(key, i), dtype=jnp.uint64)
        end = run_block(seed, Tree(parent, lengths, tree.taxa), plan, tables, guide, tally)
        return end.tree.branch_lengths, end.guide

    # Under vmap a condition would run both its arms, but a loop of no rounds stays free.
    learnt = lax.fori_loop(0, 2 * _NUM_TREES * is_due, block, (tree.branch_lengths, guide))[1]
    return learnt._replace(visits=guide.visits, num_visits=guide.num_visits)


def taught_by_trees(
    rng_key: Array, trees: Tree, plan: Plan, tables: Any, start: Any, is_due: Array
) -> Guide:
    """Let each tree settle under the sampler's own moves, and record it.

    :param start: the chain's `Progress`.
    """
    seeds = random.bits(rng_key, (2 * len(trees),), jnp.uint64)
    trees, sweep = jax.tree.map(jnp.asarray, trees), steps_in_sweep(len(trees.taxa))

    def block(i: Array, carry: tuple[Tree, Guide]) -> tuple[Tree, Guide]:
        (tree, guide), is_recorded = carry, i % 2 == 1
        tree = jax.tree.map(lambda x, fresh: jnp.where(is_recorded, x, fresh[i // 2]), tree, trees)
        own_plan = plan._replace(num_steps=sweep * (1 + i % 2), is_learning=is_recorded)
        end = run_block(seeds[i], tree, own_plan, tables, guide, start.tally)
        return end.tree, end.guide

    first = jax.tree.map(lambda x: x[0], trees), start.guide
    return lax.fori_loop(0, len(seeds) * is_due, block, first)[1]

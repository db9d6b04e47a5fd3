"""What warm-up does when, and how it shares out work. Work is counted, so that runs repeat."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_phylo.mcmc.moves import Step
from numpyro_phylo.mcmc.state import Split, Tally

# Shares of warm-up. The chain settles, then scouts go out while it learns, and then it learns
# alone. The last tenth lets NUTS's step size settle.
_SETTLED, _SCOUTED, _TUNED = 0.1, 0.5, 0.9
_MOST_SCOUTS, _SCOUTS_IF_KNOWN, _ITERATIONS_PER_SCOUT = 100, 5, 2
# Scouts move only the tree, so a chain with other sites is itself cooled while it settles. The log
# of its power rises so much in an iteration.
_LOWEST_POWER, _COOLING = 0.1, 0.04
#: A larger tree, once melted, takes far longer to recover than to settle from its start.
MOST_TAXA_TO_ANNEAL = 250
# The guide wants so many trees, and gets one from each sweep.
_TREES_TO_LEARN = 2000
_FEWEST_SWEEPS, _MOST_SWEEPS = 1.0, 8.0
# An iteration lasts about so many relaxation times of the splits.
_RELAXATIONS = 2.0

# Work, in passes over the site patterns.
_TOPOLOGY_WORK, _STEP_WORK, _ATTEMPT_WORK, _LEAPFROG_WORK_PER_TAXON = 2.0, 4.0, 0.15, 8.0
_SMALLEST_SHARE, _HIGHEST_RATE = 0.08, 16.0
_BLOCK_WORK_PER_TAXON = 3.0
_MULTIPLICATIONS_IN_A_MILLISECOND = 5e7
_TARGET_ACCEPT_PROB = 0.6
#: The longest wait in warm-up, with masses to learn and without.
METRIC_NUTS_INTERVAL, TREE_NUTS_INTERVAL = 2, 8


class Phase(NamedTuple):
    is_tuning: Array
    is_last: Array  # of the iterations that tune
    is_learning: Array
    starts_learning: Array
    num_scouts: Array
    fewest_sweeps: Array
    rate: Array  # of the running adjustments
    heat: Array  # Minus the log of the power of the alignments.


def phase_at(i: Array, num_warmup: int, knows_peaks: bool = False) -> Phase:
    settled, scouted, tuned = (round(share * num_warmup) for share in (_SETTLED, _SCOUTED, _TUNED))
    span = max(scouted - settled, 1)
    scouts = min(_SCOUTS_IF_KNOWN if knows_peaks else _MOST_SCOUTS, span // _ITERATIONS_PER_SCOUT)
    is_learning = (settled <= i) & (i < tuned)
    most_sweeps = _FEWEST_SWEEPS if knows_peaks else _MOST_SWEEPS / 2
    sweeps = min(_TREES_TO_LEARN / max(tuned - settled, 1), most_sweeps)
    return Phase(
        i < tuned,
        i == tuned - 1,
        is_learning,
        is_learning & (i == settled),
        (is_learning & (i < scouted) & (i * scouts % span < scouts)).astype(int),
        jnp.where(is_learning, sweeps, i < settled),
        jnp.where(i < tuned, (i + 10.0) ** -0.5, 0.0),
        jnp.clip(_COOLING * (settled - 1 - i), 0.0, -np.log(_LOWEST_POWER)),
    )


def steps_in_sweep(num_taxa: int) -> int:
    return 2 * (2 * num_taxa - 3)


def adapted_block_length(length: Array, accept_prob: Array, rate: Array) -> Array:
    """Shorten blocks that the model often rejects, as it does when it has factors of its own."""
    return jnp.clip(length * jnp.exp(2 * rate * (accept_prob - _TARGET_ACCEPT_PROB)), 1e-4, 1.0)


def adapted_rates(steps: list[Step], tally: Tally) -> Array:
    """Give each move work in proportion to its benefit, which evens out benefit per unit of work.

    Each keeps a small share, since it may be the only way out of a tree that warm-up did not see.
    """
    is_tuned = np.array([step.rate is None for step in steps], bool)
    attempts, _, _, work, benefit = (column[: len(steps)] for column in tally)
    benefit = (benefit + 1e-3) * is_tuned
    share = _SMALLEST_SHARE + benefit / jnp.maximum(benefit.sum(), 1e-3)
    cost = (work + 100) / (attempts + 20) + _ATTEMPT_WORK
    rates = jnp.minimum(_TOPOLOGY_WORK * share / cost, _HIGHEST_RATE)
    return jnp.where(is_tuned, rates, np.array([step.rate or 0.0 for step in steps]))


def relaxation_time(guide: Any) -> Array:
    """In sweeps, averaged over the splits by their variance, if each were a two-state chain."""
    spread = guide.visits * (1 - guide.visits / (guide.num_visits + 1))
    return (spread @ (spread / (guide.changes + 1)) + 1) / (spread.sum() + 1)


class Demand(NamedTuple):
    needs_nuts: Any  # Whether some continuous value hardly moves without it.
    relaxation_time: Any
    num_blocks: Any  # in an iteration
    pruning_cost: float  # Multiplications in one likelihood.


class _Allowance(NamedTuple):
    """NUTS waits until it has only its share of work, but a cheap step is not worth putting off."""

    share: Any
    wait_per_millisecond: Any  # Iterations, for each millisecond that a step should take.
    longest_wait: Any


_IF_NEEDED, _IF_NOT = _Allowance(0.5, 1.0, 8.0), _Allowance(0.02, 100.0, 64.0)


def adapted_split(split: Split, leapfrogs: Array, demand: Demand, rate: Array) -> Split:
    """Make an iteration just long enough for a fresh topology, and give NUTS its share of work."""
    leapfrogs = split.leapfrogs + 2 * rate * (leapfrogs > 0) * (leapfrogs - split.leapfrogs)
    allowance = jax.tree.map(partial(jnp.where, demand.needs_nuts), _IF_NEEDED, _IF_NOT)
    # Work is for each taxon here. A sweep has four steps for each.
    nuts_work, sweep_work = (leapfrogs + 1) * _LEAPFROG_WORK_PER_TAXON, 4 * _STEP_WORK
    block_work = demand.num_blocks * _BLOCK_WORK_PER_TAXON
    work_between = nuts_work * (1 - allowance.share) / allowance.share
    sweeps = jnp.clip(_RELAXATIONS * demand.relaxation_time, _FEWEST_SWEEPS, _MOST_SWEEPS)

    milliseconds = nuts_work * demand.pruning_cost / _MULTIPLICATIONS_IN_A_MILLISECOND
    patience = jnp.minimum(milliseconds * allowance.wait_per_millisecond, allowance.longest_wait)
    interval = jnp.minimum(work_between / (sweeps * sweep_work + block_work), patience)
    interval = jnp.maximum(jnp.round(interval), 1)
    # If NUTS must run anyway and takes over half the work, more sweeps cost little.
    sweeps = jnp.clip((nuts_work / interval - block_work) / sweep_work, sweeps, 2 * sweeps)
    return Split(sweeps.astype(float), interval.astype(int), leapfrogs)

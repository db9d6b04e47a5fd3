"""What warm-up does when, and how it shares out work. Work is counted, so that runs repeat."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_phylo.mcmc.moves import Step
from numpyro_phylo.mcmc.state import Split, Tally

# Shares of warm-up. The chain settles, then scouts go out while it learns, and then it learns
# alone. The last tenth lets NUTS's step size settle.
_SETTLED, _SCOUTED, _TUNED = 0.1, 0.5, 0.9
_MOST_SCOUTS, _ITERATIONS_PER_SCOUT = 100, 4
# The guide wants so many trees, and gets one from each sweep.
_TREES_TO_LEARN = 4000
FEWEST_SWEEPS, _MOST_SWEEPS = 2.0, 16.0

# Work, in passes over the site patterns.
_TOPOLOGY_WORK, _STEP_WORK, _ATTEMPT_WORK, _LEAPFROG_WORK_PER_TAXON = 4.0, 7.0, 0.15, 8.0
_SMALLEST_SHARE, _HIGHEST_RATE = 0.08, 8.0
_SMALLEST_NUTS_SHARE = 0.04
_TARGET_ACCEPT_PROB = 0.6


class Phase(NamedTuple):
    is_tuning: Array
    is_last: Array  # of the iterations that tune
    is_learning: Array
    num_scouts: Array
    fewest_sweeps: Array
    rate: Array  # of the running adjustments


def phase_at(i: Array, num_warmup: int) -> Phase:
    settled, scouted, tuned = (round(share * num_warmup) for share in (_SETTLED, _SCOUTED, _TUNED))
    gap = max((scouted - settled) // _MOST_SCOUTS, round(_ITERATIONS_PER_SCOUT * _SCOUTED), 1)
    is_learning = (settled <= i) & (i < tuned)
    sweeps = min(_TREES_TO_LEARN / max(tuned - settled, 1), _MOST_SWEEPS / 2)
    return Phase(
        i < tuned,
        i == tuned - 1,
        is_learning,
        (is_learning & (i < scouted) & (i % gap == 0)).astype(int),
        is_learning * sweeps,
        jnp.where(i < tuned, (i + 10.0) ** -0.5, 0.0),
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


def adapted_split(split: Split, leapfrogs: Array, need: Any, activity: Any, rate: Array) -> Split:
    """Share work between NUTS and the tour.

    :param need: from 0, if the tour moves every continuous value well, to 1, if only NUTS can.
    :param activity: changes of topology in a sweep. Where there are few, more sweeps buy nothing.
    """
    leapfrogs = split.leapfrogs + jnp.minimum(2 * rate, 1.0) * (leapfrogs - split.leapfrogs)
    equal_sweeps = (leapfrogs + 1) * _LEAPFROG_WORK_PER_TAXON / (4 * _STEP_WORK)
    share = jnp.maximum(need / 2, _SMALLEST_NUTS_SHARE)
    interval = jnp.maximum(jnp.round(equal_sweeps * (1 - share) / share / FEWEST_SWEEPS), 1)
    sweeps = jnp.clip(equal_sweeps * jnp.minimum(activity, 1.0), FEWEST_SWEEPS, _MOST_SWEEPS)
    return Split(
        jnp.where(need < 1, FEWEST_SWEEPS, sweeps),
        jnp.where(need < 1, interval, 1).astype(int),
        leapfrogs,
    )

"""Finding the topologies that a guide should hold, by short runs of the sampler."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, random

from numpyro_phylo.mcmc.chains import Chains, count, joined, taken
from numpyro_phylo.mcmc.tree_nuts import TreeNUTS
from numpyro_phylo.subsplits.dag import SubsplitDAG
from numpyro_phylo.target.model import Model, Values
from numpyro_phylo.target.surrogate import find_partitions
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree

# The support grows until less than this share of a new chain falls outside it.
_TOLERANCE = 0.0005
# If this much still falls outside after a round of growth, no affordable support will do.
_HOPELESS = 0.9
_NUM_WARMUP, _FIRST_DRAWS, _GROWTH = 1000, 4000, 4
_FEWEST_DRAWS, _MOST_DRAWS = 4000, 32_000
# The search may cost so many multiplications, counting one likelihood for each draw. A draw
# that needs NUTS takes several times as long.
_BUDGET, _NUTS_FACTOR = 5e10, 6


class Draws(NamedTuple):
    """Values of the latent sites, from the posterior."""

    seen: Values  # What the guide is built from.
    held_out: Values  # These show what it misses.

    @classmethod
    def of(cls, samples: Values) -> "Draws":
        last = count(samples) * 4 // 5
        return cls(taken(samples, slice(last)), taken(samples, slice(last, None)))


def trees_among(draws: Values) -> dict[str, Tree]:
    return {name: value for name, value in draws.items() if isinstance(value, Tree)}


def is_inside(dags: dict[str, SubsplitDAG], draws: Values) -> np.ndarray:
    """For each draw, whether the DAGs hold all its topologies."""
    inside = [np.isfinite(dag.log_prob(draws[name])) for name, dag in dags.items()]
    return np.all([np.ones(count(draws), bool), *inside], axis=0)


def search(
    rng_key: Array, kernel: TreeNUTS, args: Any, kwargs: Values, limit: int | None, may_grow: bool
) -> Draws:
    """Each round starts a new chain, which may find another peak. If it strays, it is added."""
    first = min(limit or _FIRST_DRAWS, _FIRST_DRAWS)
    chains = Chains(kernel, args, kwargs, _NUM_WARMUP)
    state, seen = chains.run(chains.start(rng_key), min(first, _FIRST_DRAWS // _GROWTH))
    limit = limit or _affordable_draws(kernel.model, args, kwargs, taken(seen, 0))
    trial_size = min(max(limit // (2 * _GROWTH), count(seen)), _FIRST_DRAWS)
    if count(seen) < trial_size:
        seen = joined(seen, chains.run(state, trial_size - count(seen))[1])
    for round_ in range(1, limit):
        state, trial = chains.run(chains.start(random.fold_in(rng_key, round_)), trial_size)
        if not may_grow or count(seen) >= limit:
            break
        outside = share_outside(Draws(seen, trial))
        if outside <= _TOLERANCE or (round_ > 1 and outside > _HOPELESS):
            break
        seen, wanted = joined(seen, trial), min(_GROWTH * count(seen), limit)
        if count(seen) < wanted:
            seen = joined(seen, chains.run(state, wanted - count(seen))[1])
    return Draws(seen, trial)


def one_chain(rng_key: Array, kernel: TreeNUTS, args: Any, kwargs: Values, size: int) -> Values:
    chains = Chains(kernel, args, kwargs, _NUM_WARMUP)
    return chains.run(chains.start(rng_key), size)[1]


def share_outside(draws: Draws) -> float:
    """One rooting holds nearly the trees that all do, and is quicker to count."""
    dags = {
        name: SubsplitDAG.from_trees(trees, estimator="ccd2", rooted=isinstance(trees, TimeTree))
        for name, trees in trees_among(draws.seen).items()
    }
    return 1 - float(is_inside(dags, draws.held_out).mean())


def _affordable_draws(model: Callable[..., Any], args: Any, kwargs: Values, draw: Values) -> int:
    trace, trees = Model(model, args, kwargs).trace(jax.device_put(draw)), trees_among(draw)
    cost = 1 + sum(each.pruning_cost for name in trees for each in find_partitions(trace, name))
    needs_nuts = len(trees) < len(draw) or any(isinstance(t, TimeTree) for t in trees.values())
    return int(np.clip(_BUDGET / (cost * _NUTS_FACTOR**needs_nuts), _FEWEST_DRAWS, _MOST_DRAWS))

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
from numpyro_phylo.target.sites import Site, is_latent, is_latent_tree, unwrap
from numpyro_phylo.target.surrogate import find_partitions
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import trees_among

FEWEST_SAMPLES = 100
# The support grows until less than this share of a new chain falls outside it.
_TOLERANCE = 0.0005
# If this much still falls outside after a round of growth, no affordable support will do.
_HOPELESS = 0.9
_NUM_WARMUP, _GROWTH = 1000, 4
# A trial has an eighth of the draws that can be afforded.
_SHORTEST_TRIAL, _TRIALS_IN_ALL = 1000, 8
_FEWEST_DRAWS, _MOST_DRAWS = 4000, 32_000
# The search may cost so many multiplications, counting one likelihood for each draw. A draw
# that needs NUTS takes several times as long.
_BUDGET, _NUTS_FACTOR = 5e10, 6


class Pilot(NamedTuple):
    """Values of the latent sites, from the posterior."""

    seen: Values  # What the guide is built from.
    held_out: Values  # These show what it misses.

    @classmethod
    def of(cls, samples: Values) -> Pilot:
        last = count(samples) * 4 // 5
        return cls(taken(samples, slice(last)), taken(samples, slice(last, None)))


def checked_samples(model: Model, samples: Values) -> Values:
    """Those of the latent sites alone."""
    found = {}

    def choose(site: Site) -> Any:
        if not is_latent(site):
            return None
        name = site["name"]
        is_tree, draws = is_latent_tree(site), samples.get(name)
        if draws is None or (is_tree and len(getattr(draws, "batch_shape", ())) != 1):
            raise ValueError(
                f"The samples need draws of {name!r} along one axis, as from mcmc.get_samples() "
                "on this model."
            )
        found[name] = draws
        if is_tree:
            found[name] = found[name].with_taxa(unwrap(site["fn"]).taxa, f"site {name!r}")
        return jax.device_put(taken(found[name], 0))

    model.trace_with(random.key(0), choose)
    if count(found) < FEWEST_SAMPLES:
        raise ValueError(f"Expected at least {FEWEST_SAMPLES} samples, found {count(found)}.")
    return jax.device_get(found)


def is_inside(dags: dict[str, SubsplitDAG], draws: Values) -> np.ndarray:
    """For each draw, whether the DAGs hold all its topologies."""
    inside = [np.isfinite(dag.log_prob(draws[name])) for name, dag in dags.items()]
    return np.all([np.ones(count(draws), bool), *inside], axis=0)


def search(
    rng_key: Array, kernel: TreeNUTS, args: Any, kwargs: Values, limit: int | None, may_grow: bool
) -> Pilot:
    """Each round starts a new chain, which may find another peak. If it strays, it is added."""
    chains = Chains(kernel, args, kwargs, _NUM_WARMUP)

    def extended(state: Any, draws: Values, size: int) -> Values:
        more = [chains.run(state, size - count(draws))[1]] if count(draws) < size else []
        return taken(joined(draws, *more), slice(size))

    state, seen = chains.run(chains.start(rng_key), min(limit or _SHORTEST_TRIAL, _SHORTEST_TRIAL))
    limit = limit or _affordable_draws(kernel.model, args, kwargs, seen)
    trial_size = max(min(limit, _MOST_DRAWS) // _TRIALS_IN_ALL, min(limit, _SHORTEST_TRIAL))
    seen = extended(state, seen, trial_size)
    while True:
        state, trial = chains.run(chains.start(random.fold_in(rng_key, count(seen))), trial_size)
        if not may_grow or count(seen) >= limit:
            break
        outside = share_outside(Pilot(seen, trial))
        if outside <= _TOLERANCE or (count(seen) > trial_size and outside > _HOPELESS):
            break
        seen = extended(state, joined(seen, trial), min(_GROWTH * count(seen), limit))
    return Pilot(seen, trial)


def one_chain(rng_key: Array, kernel: TreeNUTS, args: Any, kwargs: Values, size: int) -> Values:
    chains = Chains(kernel, args, kwargs, _NUM_WARMUP)
    return chains.run(chains.start(rng_key), size)[1]


def share_outside(draws: Pilot) -> float:
    """One rooting holds nearly the trees that all do, and is quicker to count."""
    dags = {
        name: SubsplitDAG.from_trees(trees, estimator="ccd2", rooted=isinstance(trees, TimeTree))
        for name, trees in trees_among(draws.seen).items()
    }
    return 1 - float(is_inside(dags, draws.held_out).mean())


def _affordable_draws(model: Callable[..., Any], args: Any, kwargs: Values, draws: Values) -> int:
    trace, trees = Model(model, args, kwargs).trace_draw(draws), trees_among(draws)
    cost = 1 + sum(each.pruning_cost for name in trees for each in find_partitions(trace, name))
    needs_nuts = len(trees) < len(draws) or any(isinstance(t, TimeTree) for t in trees.values())
    return int(np.clip(_BUDGET / (cost * _NUTS_FACTOR**needs_nuts), _FEWEST_DRAWS, _MOST_DRAWS))

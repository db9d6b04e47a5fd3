"""Generalised stepping-stone sampling (Xie et al. 2011; Fan et al. 2011).

With u = log p - log q, a *stone* is a sample from q exp(power × u). Neighbours meet halfway, so
each ratio of normalisers is right even where one of p and q is zero.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import count, pairwise
from typing import Any, Literal, NamedTuple, get_args

import jax
import numpy as np
from jax import Array, random
from numpyro.infer import init_to_value
from tqdm.auto import tqdm

from numpyro_phylo.diagnostics.weighted_draws import log_mean_exp
from numpyro_phylo.evidence.estimates import Evidence, unnormalised_sites, variance_of_mean
from numpyro_phylo.evidence.references import BroadReference, GuideReference, Reference
from numpyro_phylo.mcmc.chains import Chains, joined, taken
from numpyro_phylo.mcmc.tree_nuts import TreeNUTS
from numpyro_phylo.target.model import Model
from numpyro_phylo.trees.tree import Tree, trees_among
from numpyro_phylo.vi.reweighting import log_ratios
from numpyro_phylo.vi.search import search, share_outside

ReferenceName = Literal["auto", "guide", "broad"]

_FEWEST_DRAWS, _PILOT_DRAWS, _WARMUP_RANGE = 200, 1000, (500, 1000)
_MOST_MISSING_MASS, _FEWEST_SHARED_DRAWS = 0.5, 20
# A step aims for this spread of log weights, and is split if the stones' symmetric KL is too high.
_SPREAD, _MOST_DIVERGENCE, _MOST_STONES = 1.3, 2.5, 1000


class Stone(NamedTuple):
    power: float
    log_ratios: np.ndarray

    @property
    def finite(self) -> np.ndarray:
        return self.log_ratios[np.isfinite(self.log_ratios)]


def stepping_stone(
    rng_key: Array,
    model: Callable[..., Any],
    *args: Any,
    num_draws: int = 2000,
    reference: ReferenceName = "auto",
    init_tree: Tree | dict[str, Tree] | None = None,
    init_strategy: Callable[..., Any] | None = None,
    progress_bar: bool = True,
    **kwargs: Any,
) -> Evidence:
    """The evidence of any model that `TreeNUTS` accepts, from a new chain at each of some powers.

    :param args: the model's, as are further keywords.
    :param num_draws: at each power. The powers are chosen so that neighbours overlap.
    :param reference: where the path starts. "guide" is an `SBNGuide`, and takes few steps. "broad"
        allows every topology, and takes many. "auto" is the first, if its DAG is enough.
    :param init_tree: where the first chains start, as for `TreeNUTS`. So is `init_strategy`.
    """
    if reference not in get_args(ReferenceName):
        raise ValueError(f"reference must be in {get_args(ReferenceName)}, found {reference!r}.")
    if num_draws < _FEWEST_DRAWS:
        raise ValueError(f"num_draws must be at least {_FEWEST_DRAWS}, found {num_draws}.")
    search_key, fit_key, draw_key, chain_key = random.split(rng_key, 4)
    limit = _PILOT_DRAWS if reference == "broad" else None
    pilot = TreeNUTS(model, init_tree=init_tree, init_strategy=init_strategy)
    draws = search(search_key, pilot, args, kwargs, limit, not limit)
    fitted: Reference
    if reference == "broad" or (reference == "auto" and share_outside(draws) > _MOST_MISSING_MASS):
        fitted = BroadReference(model, (args, kwargs), joined(*draws))
    else:
        fitted = GuideReference(fit_key, model, (args, kwargs), joined(*draws))

    start = jax.device_put(taken(draws.seen, 0))
    kernel = TreeNUTS(
        fitted.path, init_tree=trees_among(start), init_strategy=init_to_value(values=start)
    )
    chains = Chains(kernel, args, kwargs, int(np.clip(num_draws // 4, *_WARMUP_RANGE)))
    weigh = log_ratios(target := Model(model, args, kwargs), fitted.log_prob)
    with tqdm(desc="stepping stones", unit=" stones", disable=not progress_bar) as bar:
        numbers = count()

        def stone_at(power: float) -> Stone:
            if (number := next(numbers)) == _MOST_STONES:
                raise RuntimeError(
                    f"The path needs over {_MOST_STONES} stones, which is the limit."
                )
            state = chains.start(random.fold_in(chain_key, number), power)
            values = chains.run(state, num_draws, power)[1]
            bar.set_postfix(power=power, refresh=False)
            bar.update()
            return Stone(power, weigh(values))

        first = Stone(0.0, weigh(fitted.draw(draw_key, 5 * num_draws)))
        found = cross(lay_stones(first, stone_at))
    return replace(found, unnormalised=unnormalised_sites(target.trace(start)))


def lay_stones(first: Stone, stone_at: Callable[[float], Stone]) -> list[Stone]:
    if len(first.finite) < _FEWEST_SHARED_DRAWS:
        raise ValueError(
            "The model rules out nearly every draw from the reference, as a large monophyly "
            'constraint does. Use reference="guide", whose trees come from the posterior.'
        )
    laid, ahead = [first], [stone_at(1.0)]
    if len(ahead[0].finite) < _FEWEST_SHARED_DRAWS:
        raise ValueError('The guide holds almost none of the posterior. Use reference="broad".')
    while ahead:
        low, high = laid[-1], ahead[-1]
        gap = high.power - low.power
        if gap * (high.finite.mean() - low.finite.mean()) <= _MOST_DIVERGENCE:
            laid.append(ahead.pop())
        else:
            ahead.append(stone_at(low.power + min(_SPREAD / float(low.finite.std()), gap / 2)))
    return laid


def cross(stones: list[Stone]) -> Evidence:
    """Stones are independent, but each serves two steps, so its errors in them are added first."""
    estimate, influences = 0.0, {stone.power: np.zeros(len(stone.log_ratios)) for stone in stones}
    for low, high in pairwise(stones):
        for stone, sign in (low, 1), (high, -1):
            log_weights = sign * (high.power - low.power) / 2 * stone.log_ratios
            log_mean = log_mean_exp(log_weights)
            estimate += sign * log_mean
            influences[stone.power] += sign * np.exp(log_weights - log_mean)
    return Evidence(estimate, math.sqrt(sum(map(variance_of_mean, influences.values()))))

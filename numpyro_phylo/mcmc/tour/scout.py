"""A scout looks for other peaks: it melts a copy of the tree, cools it, and tells the guide."""

import math
from typing import Any

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.mcmc.tour.exchange import NarrowExchange
from numpyro_phylo.mcmc.tour.geometry import either
from numpyro_phylo.mcmc.tour.guide import record
from numpyro_phylo.mcmc.tour.height import HeightStep
from numpyro_phylo.mcmc.tour.interchange import Interchange
from numpyro_phylo.mcmc.tour.length import LengthStep
from numpyro_phylo.mcmc.tour.regraft import GibbsRegraft
from numpyro_phylo.mcmc.tour.steps import take_step
from numpyro_phylo.mcmc.tour.walk import sweep_length

# At its hottest, the data are worth a number of sites between these.
_FEWEST_SITES, _MOST_SITES, _HIGHEST_POWER = 20.0, 400.0, 0.5
_COOLING_SWEEPS, _SETTLING_SWEEPS, _RECORDED_SWEEPS = 20, 3, 7
# Of lengths, interchanges and regrafts. Scrambling keeps the lengths, which would inflate.
_RATES, _SCRAMBLING_RATES, _RADIUS = (1.0, 1.0, 0.15), (0.0, 1.0, 0.02), 8
_DATED_RATES = (1.0, 1.0, 0.03)  # Its regrafts cost more, and its searches turn back later.
_MOST_SCRAMBLING_SWEEPS = 4


@compiled
def scout(walk: Any, notes: Any) -> None:
    if random.coin(walk.rng):  # A hot tree still remembers its peak, so half ignore the data first.
        walk.power = 0.0
        for _ in range(1 + random.below(walk.rng, _MOST_SCRAMBLING_SWEEPS)):
            _sweep(walk, _SCRAMBLING_RATES)
    sites = random.log_uniform(walk.rng, _FEWEST_SITES, _MOST_SITES)
    step_size = walk.step_size
    hottest = min(sites * step_size**2, _HIGHEST_POWER * random.uniform(walk.rng) ** 0.5)
    for sweep in range(-_COOLING_SWEEPS, _SETTLING_SWEEPS + _RECORDED_SWEEPS):
        walk.power = hottest ** (max(-sweep, 0) / _COOLING_SWEEPS)
        walk.step_size = step_size / math.sqrt(walk.power)
        _sweep(walk, _rates(walk))
        if sweep >= _SETTLING_SWEEPS:
            record(walk, notes, True)


@compiled
def _sweep(walk: Any, rates: tuple[float, float, float]) -> None:
    for _ in range(sweep_length(walk)):
        take_step(walk, _moves(walk), rates, None)


@inlined
def _undated_moves(walk: Any) -> Any:
    return LengthStep(), Interchange(), GibbsRegraft(_RADIUS)


@inlined
def _dated_moves(walk: Any) -> Any:
    return HeightStep(), NarrowExchange(), GibbsRegraft(_RADIUS)


_moves = either(_undated_moves, _dated_moves)
_rates = either(inlined(lambda _: _RATES), inlined(lambda _: _DATED_RATES))

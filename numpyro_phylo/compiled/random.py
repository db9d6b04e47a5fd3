"""Random numbers for compiled code, from a seed that JAX supplies (SplitMix64)."""

import math
from typing import Any, NamedTuple

import numpy as np

from numpyro_phylo.compiled.language import compiled, inlined


class Generator(NamedTuple):
    """Pass it `by_reference`."""

    state: Any


@inlined
def uniform(rng: Any) -> float:
    """Strictly between zero and one."""
    rng.state = bits = rng.state + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return (np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52


@inlined
def below(rng: Any, count: int) -> int:
    return int(uniform(rng) * count)


@inlined
def coin(rng: Any) -> bool:
    return uniform(rng) < 0.5


@inlined
def log_uniform(rng: Any, lowest: float, highest: float) -> float:
    return lowest * (highest / lowest) ** uniform(rng)


@compiled
def normal(rng: Any) -> float:
    return math.sqrt(-2 * math.log(uniform(rng))) * math.cos(2 * math.pi * uniform(rng))


@compiled
def metropolised_gibbs(rng: Any, log_weights: Any, count: int) -> int:
    """Move from option 0 to another by its weight, and accept by Metropolis-Hastings (Liu 1996)."""
    top = log_weights[0]
    for option in range(1, count):
        top = log_weights[option] if log_weights[option] > top else top
    chosen, others, chosen_weight, unchosen = 0, 0.0, 0.0, math.exp(log_weights[0] - top)
    for option in range(1, count):
        weight = math.exp(log_weights[option] - top)
        if weight > 0:
            others += weight
            if uniform(rng) * others <= weight:
                chosen, chosen_weight, weight = option, weight, chosen_weight
            unchosen += weight
    return chosen if uniform(rng) * unchosen < others else 0

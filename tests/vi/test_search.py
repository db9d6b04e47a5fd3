import numpy as np
import pytest
from jax import random

from numpyro_phylo.vi import search
from tests.mcmc.enumeration import all_topologies

TOPOLOGIES = all_topologies(tuple("abcdef"))


@pytest.mark.parametrize(
    ("num_peaks", "may_grow", "num_chains", "size"),
    [(1, True, 2, 4000), (2, True, 3, 16_000), (9, True, 4, 32_000), (2, False, 2, 4000)],
)
def test_the_support_grows_while_new_chains_leave_it(
    num_peaks, may_grow, num_chains, size, monkeypatch
):
    started = []

    class Chains:
        """Half the draws of a chain are the first tree, and the rest are its own peak's."""

        def __init__(self, *_):
            pass

        def start(self, _):
            started.append(11 * (len(started) % num_peaks))
            return started[-1]

        def run(self, peak, num_draws):
            return peak, {"tree": TOPOLOGIES[np.resize([0, peak], num_draws)]}

    monkeypatch.setattr(search, "Chains", Chains)
    draws = search.search(random.key(0), None, (), {}, 32_000, may_grow)
    assert (len(started), len(draws.seen["tree"])) == (num_chains, size)
    assert search.share_outside(draws) == (0.5 if num_peaks > 2 or not may_grow else 0)

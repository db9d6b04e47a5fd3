"""How the moves and swaps of a run have fared."""

from itertools import pairwise
from typing import Any

import jax
import numpy as np
from numpyro.infer import MCMC

from numpyro_phylo.mcmc.tree_nuts import TreeNUTS


def move_summary(mcmc: MCMC) -> Any:
    """A pandas table of each move on each tree, and each swap, since tuning ended, over all chains.

    Its columns are the number of proposals, the share of them accepted, and the move's share of the
    work of all moves on its tree. A swap is named by the powers of its two temperatures.
    """
    import pandas as pd

    if not isinstance(mcmc.sampler, TreeNUTS) or mcmc.last_state is None:
        raise ValueError("move_summary needs an MCMC that has run with TreeNUTS as its kernel.")
    state, index = mcmc.last_state, []
    rows: list[tuple[Any, ...]] = []

    def over_chains(values: Any) -> np.ndarray:
        return np.asarray(values).reshape(mcmc.num_chains, -1).sum(axis=0)

    for site, tally in jax.tree.map(over_chains, state.tallies).items():
        index += [
            (site, name) for name in mcmc.sampler.moves.on(state.tuning[site].reference).names
        ]
        rows += zip(
            tally.proposals, tally.accepted, tally.work / (tally.work.sum() or 1), strict=True
        )
    if (coupling := state.coupling) is not None:
        powers = [1.0, *over_chains(coupling.heated.context.power) / mcmc.num_chains]
        index += [("swap", f"{a:.3g} with {b:.3g}") for a, b in pairwise(powers)]
        sums = map(over_chains, (coupling.swap_attempts, coupling.swaps))
        rows += [(*pair, np.nan) for pair in zip(*sums, strict=True)]
    labels = pd.MultiIndex.from_tuples(index, names=["site", "move"])
    table = pd.DataFrame(rows, labels, ["proposals", "accepted", "work"])
    table["accepted"] /= table["proposals"]
    return table.astype({"proposals": int})

"""The state of a `TreeNUTS` chain."""

from typing import Any, NamedTuple

from numpyro.infer.hmc import HMCState

from numpyro_phylo.target.model import Context
from numpyro_phylo.trees.tree import Tree


class Tuning(NamedTuple):
    """What warm-up settles for the moves on one tree."""

    reference: Tree  # The surrogate's parameters are those that the model gives at this tree.
    block_length: Any


class TreeNUTSState(NamedTuple):
    """Any field, of this or of NUTS's own state, can be one of a run's `extra_fields`."""

    z: dict[str, Any]  # Constrained values, with each tree under a private key.
    hmc: HMCState
    context: Context
    tuning: dict[str, Tuning]
    block_accept_prob: Any  # The mean over this iteration's blocks of moves.
    rng_key: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.hmc, name)

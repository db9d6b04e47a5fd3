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
    """Any field or property can be one of the `extra_fields` of `MCMC.run`."""

    z: dict[str, Any]  # Constrained values, with each tree under a private key.
    hmc: HMCState
    context: Context
    tuning: dict[str, Tuning]
    block_accept_prob: Any  # The mean over this iteration's blocks of moves.
    rng_key: Any

    @property
    def i(self) -> Any:
        return self.hmc.i

    @property
    def diverging(self) -> Any:
        return self.hmc.diverging

    @property
    def potential_energy(self) -> Any:
        return self.hmc.potential_energy

    @property
    def energy(self) -> Any:
        return self.hmc.energy

    @property
    def num_steps(self) -> Any:
        return self.hmc.num_steps

    @property
    def accept_prob(self) -> Any:
        return self.hmc.accept_prob

    @property
    def mean_accept_prob(self) -> Any:
        return self.hmc.mean_accept_prob

    @property
    def adapt_state(self) -> Any:
        return self.hmc.adapt_state

"""The state of a `TreeNUTS` chain."""

from typing import Any, NamedTuple

import numpy as np
from numpyro.infer.hmc import HMCState

from numpyro_phylo.target.model import Context, Values
from numpyro_phylo.trees.tree import Tree


class Point(NamedTuple):
    position: Values
    context: Context
    potential_energy: Any


class Tally(NamedTuple):
    """Sums since tuning began or, once it is over, since it ended. Each move has an entry."""

    attempts: Any
    proposals: Any  # The attempts that had another tree to consider.
    accepted: Any
    work: Any  # In passes over the site patterns.
    benefit: Any  # See `tour.guide.note_change`.

    @classmethod
    def empty(cls, num_moves: int) -> Tally:
        return cls(*np.zeros((len(cls._fields), num_moves)))


class Tuning(NamedTuple):
    """What warm-up settles for the moves on one tree."""

    reference: Tree  # The surrogate's parameters are those that the model gives at this tree.
    block_length: Any  # As a share of an iteration's steps.
    rates: Any
    guide: Any
    path_scale: Any = None  # Multiplies the step size of `PathHMC`, if that is a move.


class Split(NamedTuple):
    """How work is shared between the tour and NUTS."""

    sweeps: Any  # in an iteration
    nuts_interval: Any  # Iterations from one NUTS step to the next.
    leapfrogs: Any  # The recent mean in a NUTS step.


class Replica(NamedTuple):
    """The chain at one temperature."""

    hmc: HMCState
    context: Context
    tuning: dict[str, Tuning]
    split: Split
    moments: Any  # What `Metric` learns from, unless the user has chosen the masses.
    tallies: dict[str, Tally]
    block_accept_prob: Any  # The mean over this iteration's blocks of moves.


class Coupling(NamedTuple):
    heated: Replica  # With a first axis that runs from cool to hot.
    swap_attempts: Any  # For each pair of neighbours. These are summed as a `Tally` is.
    swaps: Any


class TreeNUTSState(NamedTuple):
    """Any field of this, of its replica or of NUTS's state can be one of a run's `extra_fields`."""

    z: dict[str, Any]  # Constrained values, with each tree under a private key.
    replica: Replica
    coupling: Coupling | None
    rng_key: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.replica if name in Replica._fields else self.replica.hmc, name)

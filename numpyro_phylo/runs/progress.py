"""How far a run has got: all that it needs to carry on."""

from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_phylo.diagnostics.posterior import Posterior
from numpyro_phylo.mcmc.chains import count, joined, taken
from numpyro_phylo.mcmc.state import TreeNUTSState
from numpyro_phylo.target.model import Model, Values
from numpyro_phylo.target.sites import Trace, latent_values, log_joint

_FIRST_CHECK, _CHECK_GROWTH = 500, 1.25


class Record(NamedTuple):
    """What is kept of an iteration."""

    samples: Values
    stats: Values

    @classmethod
    def of(cls, model: Model, state: TreeNUTSState) -> Record:
        trace = trace_at(model, state)
        derived = {name: x["value"] for name, x in trace.items() if x["type"] == "deterministic"}
        stats = {"lp": log_joint(trace), "diverging": state.hmc.diverging}
        return cls(latent_values(trace) | derived, stats)


def trace_at(model: Model, state: TreeNUTSState) -> Trace:
    return model.trace(model.constrain(state.hmc.z, state.context))


def fingerprints(records: list[Record]) -> np.ndarray:
    """Numbers that an edit of the model or of the data would change."""
    return np.array([np.abs(np.asarray(x, float)).sum() for x in jax.tree.leaves(records)])


class Progress(NamedTuple):
    """Counts are of iterations since warm-up ended, so `done` is negative within it."""

    states: list[TreeNUTSState]
    parts: list[Record]  # With the leading axes (draws, chains).
    done: int
    next_check: int = _FIRST_CHECK
    thinning: int = 1  # Iterations whose count is a multiple of this are kept.
    fingerprint: Any = None  # That of each chain's latest record.

    def extended(self, results: list[tuple[TreeNUTSState, Record]]) -> Progress:
        """With each chain's new state, and the record of every iteration that led to it."""
        states, records = zip(*results, strict=True)
        numbers = self.done + 1 + np.arange(count(records[0]))
        is_kept = (numbers > 0) & (numbers % self.thinning == 0)
        part = jax.tree.map(lambda *chains: np.stack(chains, axis=1)[is_kept], *records)
        return self._replace(
            states=list(states),
            parts=[*self.parts, part],
            done=int(numbers[-1]),
            fingerprint=fingerprints(taken(list(records), -1)),
        )

    def thinned(self, most_draws: float) -> Progress:
        """By halves, to at most so many draws in a chain."""
        draws, thinning = joined(*self.parts), self.thinning
        while count(draws) > most_draws:
            draws, thinning = taken(draws, slice(1, None, 2)), 2 * thinning
        return self._replace(parts=[draws], thinning=thinning)

    def past_check(self) -> Progress:
        return self._replace(next_check=int(self.done * _CHECK_GROWTH))

    def posterior(self, model: Model) -> Posterior:
        samples, stats = swapped(joined(*self.parts))
        return Posterior(samples, stats, model)


def swapped(draws: Any) -> Any:
    """With the axes of chains and draws exchanged."""
    return jax.tree.map(lambda array: np.ascontiguousarray(array.swapaxes(0, 1)), draws)

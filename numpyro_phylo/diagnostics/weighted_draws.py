"""Draws with importance weights, and what the weights say of the guide that made them."""

import math
import warnings
from dataclasses import dataclass, field

import jax
import numpy as np
from jax import Array, random
from numpyro.infer import importance
from scipy.special import logsumexp, softmax

from numpyro_phylo.target.model import Model, Values

HIGHEST_PARETO_K, LOWEST_ESS = 0.7, 100
_MOST_MISSED_MASS = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class WeightedDraws:
    """What `reweight` returns. Print it for a verdict, or pass it to `to_arviz`."""

    samples: Values
    log_weights: np.ndarray  # log p - log q.
    model: Model
    #: Those of any draws from the posterior. They are infinite outside the guide's support,
    #: and NaN where the guide cannot tell.
    posterior_log_weights: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def reach(self, log_cap: float) -> np.ndarray:
        """For each draw from the posterior, the share of its weight that is under a cap."""
        return np.exp(np.fmin(log_cap - self.posterior_log_weights, 0.0))

    @property
    def weights(self) -> np.ndarray:
        """They sum to one."""
        return softmax(self.log_weights)

    @property
    def elbo(self) -> float:
        return float(self.log_weights.mean())

    @property
    def ess(self) -> float:
        """About how many draws from the posterior these are worth."""
        return float(1 / (self.weights**2).sum())

    @property
    def pareto_k(self) -> float:
        """How heavy the tail of the weights is (Vehtari et al. 2024). Above 0.7 they are unsafe."""
        with warnings.catch_warnings(action="ignore"):  # It is infinite if a few draws have all.
            return importance._psis_khat(self.log_weights)

    @property
    def missed_mass(self) -> float:
        """The share of the posterior that the guide seldom or never draws. NaN if unknown."""
        # Weights above the cap of Ionides (2008) come up too seldom to be counted on.
        reach = self.reach(log_mean_exp(self.log_weights) + math.log(len(self.log_weights)) / 2)
        return 1 - float(reach.mean()) if len(reach) else math.nan

    @property
    def problems(self) -> list[str]:
        checks = {
            f"Pareto k is above {HIGHEST_PARETO_K}": not self.pareto_k <= HIGHEST_PARETO_K,
            f"the ESS is below {LOWEST_ESS}": not self.ess >= LOWEST_ESS,
            "the guide misses part of the posterior": self.missed_mass > _MOST_MISSED_MASS,
        }
        return [problem for problem, is_found in checks.items() if is_found]

    @property
    def is_reliable(self) -> bool:
        return not self.problems

    def resample(self, rng_key: Array | None = None, num_draws: int | None = None) -> Values:
        """Draws of equal weight. Copies stay side by side, so that ArviZ's ESS allows for them."""
        num_draws = len(self.log_weights) if num_draws is None else num_draws
        offset = 0.5 if rng_key is None else float(random.uniform(rng_key))
        totals = self.weights.cumsum()
        rows = np.searchsorted(
            totals / totals[-1], (np.arange(1, num_draws + 1) - offset) / num_draws
        )
        return jax.tree.map(lambda array: array[rows], self.samples)

    @property
    def figures(self) -> str:
        missed = "" if math.isnan(self.missed_mass) else f", missed mass {self.missed_mass:.1%}"
        size = len(self.log_weights)
        return f"ESS {self.ess:.0f} of {size}, Pareto k {self.pareto_k:.2f}{missed}"

    def __repr__(self) -> str:
        if self.is_reliable:
            return f"{self.figures}. The weighted draws can be trusted."
        return (
            f"{self.figures}. Do not trust this fit: {' and '.join(self.problems)}. Train for "
            "longer, take more draws, or sample with TreeNUTS."
        )


def log_mean_exp(values: np.ndarray) -> float:
    return float(logsumexp(values)) - math.log(len(values))

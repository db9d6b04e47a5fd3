"""Rates that differ among the branches of a dated tree.

Each function returns an array for `clock_rate`. It adds the deterministic site `name`, and a
standard normal one, `name` plus "_deviations", so that NUTS has no funnel near a strict clock.
"""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpyro
from jax import Array
from jax.scipy.special import erf, erfinv
from jax.typing import ArrayLike
from numpyro.distributions import Independent, Normal

from numpyro_phylo.evolution.parameters import nonnegative, positive, single
from numpyro_phylo.trees.traversal import sum_paths
from numpyro_phylo.trees.tree import Tree


def relaxed_clock(name: str, tree: Tree, mean_rate: ArrayLike, sigma: ArrayLike) -> Array:
    """Independent log-normal rates (Drummond et al. 2006).

    :param sigma: the standard deviation of a log rate.
    """
    sigma = nonnegative("sigma", sigma)
    deviations = numpyro.sample(
        f"{name}_deviations", Normal().expand([tree.num_branches]).to_event()
    )
    return numpyro.deterministic(name, mean_rate * jnp.exp(sigma * (deviations - sigma / 2)))


def autocorrelated_clock(name: str, tree: Tree, root_rate: ArrayLike, sigma: ArrayLike) -> Array:
    """The log rate drifts by Brownian motion (Thorne et al. 1998), and a branch has its last value.

    :param sigma: the standard deviation of its change in a unit of time.
    """
    return _inherited(name, root_rate, _Drift(tree, single("sigma", positive("sigma", sigma))))


def local_clocks(name: str, tree: Tree, root_rate: ArrayLike, scale: ArrayLike) -> Array:
    """Each branch takes its parent's rate, with a change that is shrunk to zero or else is large.

    The sinh of a change in the log rate is Cauchy. It has a horseshoe's tails up to a factor of
    about e, and exponential ones beyond (compare Fisher et al. 2023).

    :param scale: the median size of a change. About 2 `scale` of all branches change by over 35%.
    """
    return _inherited(name, root_rate, _Shifts(tree, single("scale", positive("scale", scale))))


def _inherited(name: str, root_rate: ArrayLike, prior: "RateChanges") -> Array:
    if not prior.tree.has_root:
        raise ValueError(f"The rates of {name!r} pass down from a root, and the tree has none.")
    log_rates = prior.log_rates(numpyro.sample(f"{name}_deviations", prior), prior.tree)
    return numpyro.deterministic(name, root_rate * jnp.exp(log_rates[:-1]))


class RateChanges(Independent):
    """Standard normal deviations, each of which changes the log rate from a node to its child.

    A move keeps every rate and finds new deviations, so that the rates below it stay as they were.
    """

    pytree_data_fields = ("tree", "scale")
    #: A change is a step times the branch's time to this power.
    time_power: ClassVar[float]

    def __init__(self, tree: Tree, scale: Any) -> None:
        self.tree, self.scale = tree, scale
        super().__init__(Normal().expand([tree.num_branches]), 1)

    def step(self, deviations: Array) -> Array:
        raise NotImplementedError

    def deviation(self, steps: Array) -> Array:
        raise NotImplementedError

    def step_log_prob(self, steps: Any) -> Array:
        raise NotImplementedError

    def log_rates(self, deviations: Array, tree: Tree) -> Array:
        """Of every node, relative to the root's."""
        changes = self.step(deviations) * tree.branch_lengths**self.time_power
        return sum_paths(jnp.asarray(tree.parent), jnp.append(changes, 0.0))

    def deviations(self, log_rates: Array, tree: Tree) -> Array:
        changes = log_rates[:-1] - log_rates[tree.parent[:-1]]
        return self.deviation(changes / tree.branch_lengths**self.time_power)

    def log_jacobian(self, deviations: Array, tree: Tree) -> Array:
        """Of the log rates in the deviations."""
        stretch = self.time_power * jnp.log(tree.branch_lengths)
        return (
            self.log_prob(deviations) + (stretch - self.step_log_prob(self.step(deviations))).sum()
        )


class _Drift(RateChanges):
    time_power = 0.5

    def step(self, deviations: Array) -> Array:
        return self.scale * deviations

    def deviation(self, steps: Array) -> Array:
        return steps / self.scale

    def step_log_prob(self, steps: Any) -> Array:
        return Normal(0.0, self.scale).log_prob(steps)


class _Shifts(RateChanges):
    time_power = 0

    def step(self, deviations: Array) -> Array:
        return jnp.arcsinh(self.scale * jnp.tan(math.pi / 2 * erf(deviations / math.sqrt(2))))

    def deviation(self, steps: Array) -> Array:
        return math.sqrt(2) * erfinv(2 / math.pi * jnp.arctan(jnp.sinh(steps) / self.scale))

    def step_log_prob(self, steps: Any) -> Array:
        spread = self.scale / jnp.cosh(steps) + jnp.sinh(steps) * jnp.tanh(steps) / self.scale
        return -jnp.log(math.pi * spread)

"""Rates that differ among the branches of a dated tree.

Each function returns an array for `clock_rate`. It adds the deterministic site `name`, and a latent
one, `name` plus "_deviations", which is scaled so that NUTS has no funnel near a strict clock.
"""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro
from jax import Array, random
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, Normal, constraints

from numpyro_phylo.evolution.parameters import nonnegative, positive, single
from numpyro_phylo.trees.traversal import sum_paths
from numpyro_phylo.trees.tree import Tree

#: The key in `infer` of a site that has a number for each branch of a dated tree.
BY_BRANCH = "by_branch"
# About how well sequences fix a large change of a log rate.
_LARGE_UNIT = 0.15


def relaxed_clock(name: str, tree: Tree, mean_rate: ArrayLike, sigma: ArrayLike) -> Array:
    """Independent log-normal rates (Drummond et al. 2006).

    :param sigma: the standard deviation of a log rate.
    """
    sigma = nonnegative("sigma", sigma)
    prior = Normal().expand([tree.num_branches]).to_event()
    deviations = numpyro.sample(f"{name}_deviations", prior, infer={BY_BRANCH: True})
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


def _inherited(name: str, root_rate: ArrayLike, prior: RateChanges) -> Array:
    if not prior.tree.has_root:
        raise ValueError(f"The rates of {name!r} pass down from a root, and the tree has none.")
    deviations = numpyro.sample(f"{name}_deviations", prior, infer={BY_BRANCH: True})
    if jnp.ndim(deviations) > 1:
        raise ValueError(f"{name!r} is one clock. Give each its own name, outside any plate.")
    log_rates = prior.log_rates(deviations, prior.tree)
    return numpyro.deterministic(name, root_rate * jnp.exp(log_rates[:-1]))


class RateChanges(Distribution):
    """Deviations, each of which gives the *step* of the log rate from a node to its child.

    A move keeps every rate and finds new deviations, so that the rates below it stay as they were.
    """

    support = constraints.real_vector
    pytree_data_fields = ("tree", "scale")
    #: A change is a step times the branch's time to this power.
    time_power: ClassVar[float]

    def __init__(self, tree: Tree, scale: Any) -> None:
        self.tree, self.scale = tree, scale
        super().__init__((), (tree.num_branches,))

    def step(self, deviations: Array) -> Array:
        raise NotImplementedError

    def deviation(self, steps: Array) -> Array:
        raise NotImplementedError

    def step_log_prob(self, steps: Any) -> Array:
        raise NotImplementedError

    def sample_steps(self, key: Array, shape: tuple[int, ...]) -> Array:
        raise NotImplementedError

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.deviation(self.sample_steps(key, self.shape(sample_shape)))

    def log_prob(self, value: Array) -> Array:
        return (self.step_log_prob(self.step(value)) + self._log_slopes(value)).sum(axis=-1)

    def log_rates(self, deviations: Array, tree: Tree) -> Array:
        """Of every node, relative to the root's."""
        changes = self.step(deviations) * tree.branch_lengths**self.time_power
        return sum_paths(jnp.asarray(tree.parent), jnp.append(changes, 0.0))

    def deviations(self, log_rates: Array, tree: Tree) -> Array:
        changes = log_rates[:-1] - log_rates[tree.parent[:-1]]
        return self.deviation(changes / tree.branch_lengths**self.time_power)

    def log_jacobian(self, deviations: Array, tree: Tree) -> Array:
        """Of the log rates in the deviations."""
        return (self._log_slopes(deviations) + self.time_power * jnp.log(tree.branch_lengths)).sum()

    def _log_slopes(self, deviations: Array) -> Array:
        deviations = jnp.asarray(deviations, float)
        return jnp.log(jax.jvp(self.step, (deviations,), (jnp.ones_like(deviations),))[1])


class _Drift(RateChanges):
    time_power = 0.5

    def step(self, deviations: Array) -> Array:
        return self.scale * deviations

    def deviation(self, steps: Array) -> Array:
        return steps / self.scale

    def step_log_prob(self, steps: Any) -> Array:
        return Normal(0.0, self.scale).log_prob(steps)

    def sample_steps(self, key: Array, shape: tuple[int, ...]) -> Array:
        return self.scale * random.normal(key, shape)


class _Shifts(RateChanges):
    """A deviation's posterior is about one wide, whether its step is shrunk or large.

    So NUTS's masses stay right when moves hand a large step to another node.
    """

    time_power = 0

    def step(self, deviations: Array) -> Array:
        return _LARGE_UNIT * jnp.arcsinh(self.scale / _LARGE_UNIT * jnp.sinh(deviations))

    def deviation(self, steps: Array) -> Array:
        return jnp.arcsinh(_LARGE_UNIT / self.scale * jnp.sinh(steps / _LARGE_UNIT))

    def step_log_prob(self, steps: Any) -> Array:
        spread = self.scale / jnp.cosh(steps) + jnp.sinh(steps) * jnp.tanh(steps) / self.scale
        return -jnp.log(math.pi * spread)

    def sample_steps(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jnp.arcsinh(self.scale * random.cauchy(key, shape))

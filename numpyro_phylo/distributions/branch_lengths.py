"""Priors on the branch lengths of a given topology. The first branches end in the taxa."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, random
from jax.scipy.special import gammaln, xlogy
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from numpyro_phylo.compiled.arrays import as_floats, is_concrete
from numpyro_phylo.distributions.tree_distribution import LengthTerms
from numpyro_phylo.evolution.parameters import Parameterised


def length_bounds(support: Any) -> tuple[Any, Any]:
    """The least and greatest length that a constraint allows; the greatest may be None."""
    return support.lower_bound, getattr(support, "upper_bound", None)


class BranchLengthPrior(Parameterised, ABC):
    support: Any = constraints.positive

    @abstractmethod
    def sample(self, key: Array, num_taxa: int, num_branches: int, shape: tuple[int, ...]) -> Array:
        """Lengths of shape (*shape, num_branches)."""

    @abstractmethod
    def log_prob(self, lengths: Array, num_taxa: int) -> Array:
        """The normalised density of the lengths on the last axis."""

    @abstractmethod
    def terms(self, lengths: Array, num_taxa: int) -> LengthTerms:
        """The parts of `log_prob` for a binary tree, at each of these lengths."""


class IndependentLengths(BranchLengthPrior):
    """Every length from the same distribution."""

    event_dims: ClassVar = {"distribution": 0}

    def __init__(self, distribution: Distribution) -> None:
        if not isinstance(distribution, Distribution) or distribution.shape():
            raise ValueError(
                "branch_length must be a distribution of one number, such as "
                f"dist.Exponential(10.0), or a GammaDirichlet. Found {distribution!r}."
            )
        self.distribution = distribution
        lowest = getattr(self.support, "lower_bound", -np.inf)
        if distribution.is_discrete or (is_concrete(lowest) and float(lowest) < 0):
            raise ValueError(
                "branch_length must be a continuous distribution on positive numbers, but "
                f"{type(distribution).__name__} has support {distribution.support}. If that is "
                "too wide, truncate it, or give its transform a `domain`."
            )

    @property
    def support(self) -> Any:
        support = self.distribution.support
        return support.base_constraint if isinstance(support, constraints.independent) else support

    def sample(self, key: Array, num_taxa: int, num_branches: int, shape: tuple[int, ...]) -> Array:
        return self.distribution.sample(key, (*shape, num_branches))

    def log_prob(self, lengths: Array, num_taxa: int) -> Array:
        each = self.distribution.log_prob(lengths)
        return jnp.where(self.support(lengths), each, -jnp.inf).sum(axis=-1)

    def terms(self, lengths: Array, num_taxa: int) -> LengthTerms:
        each = self.distribution.log_prob(lengths)
        return LengthTerms(each, each, jnp.zeros_like(each))


class GammaDirichlet(BranchLengthPrior):
    """A gamma prior on the total length, divided among the branches by a Dirichlet distribution.

    This is the prior of Rannala, Zhu and Yang (2012), and the defaults are those of MrBayes.

    :param shape: the shape of the gamma distribution.
    :param rate: its rate; the mean total length is ``shape / rate``.
    :param concentration: the Dirichlet parameter of each branch that ends in a taxon.
    :param inner_ratio: the mean length of an inner branch over that of the others.
    """

    event_dims: ClassVar = {"shape": 0, "rate": 0, "concentration": 0, "inner_ratio": 0}

    def __init__(
        self,
        shape: ArrayLike = 1.0,
        rate: ArrayLike = 0.1,
        concentration: ArrayLike = 1.0,
        inner_ratio: ArrayLike = 1.0,
    ) -> None:
        values = tuple(map(as_floats, (shape, rate, concentration, inner_ratio)))
        for name, value in zip(self.event_dims, values, strict=True):
            if value.ndim or (is_concrete(value) and not value > 0):
                raise ValueError(f"{name} must be one positive number, found {value}.")
        self.shape, self.rate, self.concentration, self.inner_ratio = values

    def _concentrations(self, num_taxa: int, num_branches: int) -> Array:
        is_tip = np.arange(num_branches) < num_taxa
        return self.concentration * jnp.where(is_tip, 1.0, self.inner_ratio)

    def _total_term(self, total: Array, concentrations: Array) -> Array:
        return xlogy(self.shape - concentrations.sum(), total) - self.rate * total

    def sample(self, key: Array, num_taxa: int, num_branches: int, shape: tuple[int, ...]) -> Array:
        total_key, share_key = random.split(key)
        shares = random.dirichlet(share_key, self._concentrations(num_taxa, num_branches), shape)
        return shares * random.gamma(total_key, self.shape, (*shape, 1)) / self.rate

    def log_prob(self, lengths: Array, num_taxa: int) -> Array:
        alphas = self._concentrations(num_taxa, lengths.shape[-1])
        constant = self.shape * jnp.log(self.rate) - gammaln(self.shape)
        constant += gammaln(alphas.sum()) - gammaln(alphas).sum()
        value = xlogy(alphas - 1, lengths).sum(axis=-1) + self._total_term(lengths.sum(-1), alphas)
        return jnp.where((lengths >= 0).all(axis=-1), value + constant, -jnp.inf)

    def terms(self, lengths: Array, num_taxa: int) -> LengthTerms:
        return LengthTerms(
            tip=(self.concentration - 1) * jnp.log(lengths),
            inner=(self.concentration * self.inner_ratio - 1) * jnp.log(lengths),
            total=self._total_term(lengths, self._concentrations(num_taxa, 2 * num_taxa - 3)),
        )

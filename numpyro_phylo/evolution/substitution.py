"""Substitution models for any number of states."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from numpyro_phylo.compiled.arrays import as_floats, is_concrete, namespace
from numpyro_phylo.evolution.parameters import Parameterised, nonnegative, probabilities
from numpyro_phylo.evolution.spectrum import (
    Spectrum,
    general_exponential,
    reversible_exponential,
    spectrum_of,
)

# An absent state would make the eigenvectors infinite.
_LOWEST_FREQUENCY = 1e-14


class SubstitutionModel(Parameterised, ABC):
    """A continuous-time Markov chain on the states of a character.

    Subclass `ReversibleModel` to add one.
    """

    #: The distribution of the state at the root.
    freqs: Any

    @property
    def num_states(self) -> int:
        return self.freqs.shape[-1]

    @abstractmethod
    def rate_matrix(self) -> Array:
        """Q, with rows that sum to zero."""

    @abstractmethod
    def transition_matrices(self, times: Any) -> Array:
        """exp(Q t) for each entry of an array of times."""

    @abstractmethod
    def is_reversible(self) -> Any:
        """Whether the likelihood is the same wherever a tree is rooted."""

    def spectrum(self) -> Spectrum:
        """The eigenvalues and projectors of Q, if it is reversible."""
        return spectrum_of(self.rate_matrix(), state_frequencies(self.freqs))


class ReversibleModel(SubstitutionModel):
    """Q[i, j] ∝ exchangeabilities[i, j] freqs[j], at one expected substitution per unit of time."""

    #: How many frequencies the model needs, if it is not for any number of states.
    required_states: int | None = None

    @property
    def freqs(self) -> Any:
        return vars(self)["freqs"]

    @freqs.setter
    def freqs(self, value: ArrayLike) -> None:
        """Check and normalise them, also for a user's subclass."""
        vars(self)["freqs"] = state_frequencies(value, self.required_states)

    @abstractmethod
    def exchangeabilities(self) -> Any:
        """A symmetric matrix. Its diagonal and its scale do not matter."""

    def is_reversible(self) -> Any:
        """A subclass may have got its matrix wrong. One member speaks for a batch."""
        shape = self.batch_shape
        one = jax.tree.map(lambda x: x[0], self.flatten_batch(shape)) if shape else self
        matrix = one.exchangeabilities()
        return ~(abs(matrix - matrix.T) > 1e-9 * abs(matrix).max()).any()

    def rate_matrix(self) -> Array:
        return _normalised(_with_diagonal(self.exchangeabilities() * self.freqs), self.freqs)

    def transition_matrices(self, times: Any) -> Array:
        return reversible_exponential(self.rate_matrix(), self.freqs, as_floats(times))


class ClosedFormModel(ReversibleModel):
    """A model whose `spectrum` is a formula, which JAX can differentiate as it stands."""

    def transition_matrices(self, times: Any) -> Array:
        return self.spectrum().exponential(as_floats(times))


def _with_diagonal(rates: Any) -> Any:
    identity = np.eye(rates.shape[-1])
    rates = rates * (1 - identity)
    return rates - identity * rates.sum(axis=-1, keepdims=True)


def _normalised(rate_matrix: Any, freqs: Any) -> Any:
    return rate_matrix / -(freqs * rate_matrix.diagonal()).sum()


def state_frequencies(freqs: ArrayLike, num_states: int | None = None) -> Any:
    freqs = probabilities("freqs", freqs, num_states)
    return namespace(freqs).maximum(freqs, _LOWEST_FREQUENCY)


class GTR(ReversibleModel):
    """The general time-reversible model (Tavaré 1986), for any number of states.

    :param rates: exchangeabilities above the diagonal, row by row: for DNA, AC AG AT CG CT GT.
        Only their ratios matter.
    :param freqs: the stationary frequencies.
    """

    event_dims: ClassVar = {"rates": 1, "freqs": 1}

    def __init__(self, rates: ArrayLike, freqs: ArrayLike) -> None:
        self.rates = nonnegative("rates", rates)
        self.freqs = freqs
        if is_concrete(self.rates) and self.rates.ndim and not self.rates.any(axis=-1).all():
            raise ValueError("rates must not all be zero.")
        num_pairs = self.num_states * (self.num_states - 1) // 2
        if self.rates.shape[-1:] != (num_pairs,):
            raise ValueError(
                f"{self.num_states} states need {num_pairs} rates, found shape {self.rates.shape}."
            )

    def exchangeabilities(self) -> Any:
        pair = np.zeros((self.num_states, self.num_states), dtype=int)
        pair[np.triu_indices(self.num_states, 1)] = np.arange(len(self.rates))
        return self.rates[pair + pair.T]


class F81(ClosedFormModel):
    """Equal exchangeabilities (Felsenstein 1981), for any number of states."""

    event_dims: ClassVar = {"freqs": 1}

    def __init__(self, freqs: ArrayLike) -> None:
        self.freqs = freqs

    def exchangeabilities(self) -> Any:
        return np.ones((self.num_states, self.num_states))

    def spectrum(self) -> Spectrum:
        eigenvalue = -1 / (1 - (self.freqs**2).sum(keepdims=True))
        return Spectrum(eigenvalue, (np.eye(self.num_states) - self.freqs)[None])


class Mk(F81):
    """Equal rates and frequencies on `num_states` states (Lewis 2001).

    If only variable characters were recorded, pass ``variable_only=True`` to `PhyloCTMC`.
    """

    def __init__(self, num_states: int) -> None:
        if num_states < 2:
            raise ValueError(f"Mk needs at least two states, found {num_states}.")
        super().__init__(np.full(num_states, 1 / num_states))


class RateMatrix(SubstitutionModel):
    """Any rate matrix. One that is not reversible needs a rooted tree.

    :param matrix: the rate from each state (by row) to each other. The diagonal is ignored.
    :param freqs: the distribution at the root; by default the stationary one.
    :param normalize: whether to rescale to one expected substitution per unit of time at `freqs`.
    """

    event_dims: ClassVar = {"matrix": 2, "freqs": 1}

    def __init__(
        self, matrix: ArrayLike, freqs: ArrayLike | None = None, normalize: bool = True
    ) -> None:
        rates = as_floats(matrix)
        if rates.ndim < 2 or rates.shape[-1] != rates.shape[-2]:
            raise ValueError(f"A rate matrix must be square, found shape {rates.shape}.")
        size = rates.shape[-1]
        self.matrix = _with_diagonal(nonnegative("rates", rates * (1 - np.eye(size))))
        self.normalize = normalize
        freqs = _stationary(self.matrix) if freqs is None else freqs
        self.freqs = probabilities("freqs", freqs, size)
        if normalize and is_concrete(self):
            leaving = self.matrix.diagonal(axis1=-2, axis2=-1)
            if np.any((self.freqs * leaving).sum(axis=-1) >= 1e-14 * leaving.min(axis=-1)):
                raise ValueError(
                    f"Nothing changes at the frequencies {self.freqs}, so the rate matrix cannot "
                    "be normalised. Pass the root's freqs, or normalize=False."
                )

    def rate_matrix(self) -> Array:
        return _normalised(self.matrix, self.freqs) if self.normalize else self.matrix

    def transition_matrices(self, times: Any) -> Array:
        return general_exponential(self.rate_matrix(), as_floats(times))

    def is_reversible(self) -> Any:
        flow, axes = self.freqs[..., None] * self.matrix, (-2, -1)
        return (abs(flow - flow.swapaxes(*axes)).max(axes) <= 1e-9 * abs(flow).max(axes)).all()


def _stationary(matrix: Any) -> Any:
    """Solve freqs (Q + a matrix of ones) = ones, with Q brought to the scale of the ones."""
    xp = namespace(matrix)
    system = matrix / xp.maximum(abs(matrix).max(axis=(-2, -1), keepdims=True), 1e-300) + 1
    if is_concrete(system) and np.any(np.linalg.matrix_rank(system) < system.shape[-1]):
        raise ValueError(
            "The rate matrix has several stationary distributions, since some groups of states "
            "never reach each other. Pass the root's freqs."
        )
    return xp.maximum(xp.linalg.inv(system).sum(axis=-2), 0.0)

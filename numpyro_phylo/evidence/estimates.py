"""Estimates with standard errors."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

_NUM_BATCHES = 20


@dataclass(frozen=True)
class Evidence:
    """The log of the integral of a model's density over all its latent sites."""

    log_evidence: float
    standard_error: float

    def __str__(self) -> str:
        return f"log evidence {self.log_evidence:.2f} ± {self.standard_error:.2g}"


@dataclass(frozen=True)
class BayesFactor:
    log_bayes_factor: float
    standard_error: float

    @property
    def probability(self) -> float:
        """That of the first model, if the two were equally likely beforehand."""
        return float(expit(self.log_bayes_factor))

    def __str__(self) -> str:
        return f"log Bayes factor {self.log_bayes_factor:.2f} ± {self.standard_error:.2g}"


def bayes_factor(first: Evidence, second: Evidence) -> BayesFactor:
    """How much the same data favour the first model, from independent estimates.

    >>> print(bayes_factor(Evidence(-10.0, 0.3), Evidence(-12.5, 0.4)))
    log Bayes factor 2.50 ± 0.5
    """
    error = math.hypot(first.standard_error, second.standard_error)
    return BayesFactor(first.log_evidence - second.log_evidence, error)


def variance_of_mean(series: np.ndarray) -> float:
    """By batch means, but never less than if the draws were independent."""
    means = [batch.mean() for batch in np.array_split(series, _NUM_BATCHES)]
    return max(float(np.var(means, ddof=1)) / _NUM_BATCHES, series.var(ddof=1) / len(series))

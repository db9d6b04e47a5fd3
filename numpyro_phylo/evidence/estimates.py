"""Estimates with standard errors."""

import math
from dataclasses import dataclass

import numpy as np
from numpyro.distributions import ImproperUniform
from scipy.special import expit

from numpyro_phylo.distributions.calibrations import Calibration
from numpyro_phylo.target.sites import Trace, unwrap

_NUM_BATCHES = 20


@dataclass(frozen=True)
class Evidence:
    """The log of the integral of a model's density over all its latent sites."""

    log_evidence: float
    standard_error: float
    #: The sites that keep the prior from integrating to one: calibrations and improper priors.
    unnormalised: tuple[str, ...] = ()

    def __str__(self) -> str:
        note = f", up to the constants of {list(self.unnormalised)}" * bool(self.unnormalised)
        return f"log evidence {self.log_evidence:.2f} ± {self.standard_error:.2g}{note}"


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


def bayes_factor(first: Evidence, second: Evidence, *, same_priors: bool = False) -> BayesFactor:
    """How much the same data favour the first model, from independent estimates.

    :param same_priors: your word that their unnormalised priors have the same integral.

    >>> print(bayes_factor(Evidence(-10.0, 0.3), Evidence(-12.5, 0.4)))
    log Bayes factor 2.50 ± 0.5
    """
    if (sites := sorted({*first.unnormalised, *second.unnormalised})) and not same_priors:
        raise ValueError(
            f"The sites {sites} keep a prior from integrating to one, and that constant is part of "
            "the evidence. If both models have these sites and the same prior on the tree, it "
            "cancels: pass same_priors=True. If not, use proper priors, and subtract from each log "
            "evidence that of its model without the data."
        )
    error = math.hypot(first.standard_error, second.standard_error)
    return BayesFactor(first.log_evidence - second.log_evidence, error)


def unnormalised_sites(trace: Trace) -> tuple[str, ...]:
    sites = [site for site in trace.values() if site["type"] == "sample"]
    kinds = Calibration | ImproperUniform
    return tuple(site["name"] for site in sites if isinstance(unwrap(site["fn"]), kinds))


def variance_of_mean(series: np.ndarray) -> float:
    """By batch means, but never less than if the draws were independent."""
    means = [batch.mean() for batch in np.array_split(series, _NUM_BATCHES)]
    return max(float(np.var(means, ddof=1)) / _NUM_BATCHES, series.var(ddof=1) / len(series))

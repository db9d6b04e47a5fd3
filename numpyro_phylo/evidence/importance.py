"""The evidence, from the weights of a guide's draws."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array
from numpyro.infer.autoguide import AutoBNAFNormal

from numpyro_phylo.diagnostics.weighted_draws import HIGHEST_PARETO_K, log_mean_exp
from numpyro_phylo.evidence.estimates import Evidence, unnormalised_sites, variance_of_mean
from numpyro_phylo.target.model import Values
from numpyro_phylo.vi.reweighting import weigh

_CAP = 3.0  # In mean weights, if there are as many draws from the guide as from the posterior.
# Beyond these, the error of the estimate of the error matters.
_MOST_MISSED_MASS, _LARGEST_ERROR = 0.9, 0.35


def importance_sampling(
    rng_key: Array,
    guide: Callable[..., Any],
    params: Values,
    *args: Any,
    num_draws: int = 10_000,
    model: Callable[..., Any] | None = None,
    **kwargs: Any,
) -> Evidence:
    """The mean weight of draws from a fitted guide. Arguments are as for `reweight`.

    An `SBNGuide` holds draws from the posterior, so its weights w can be capped at c without bias:
    the evidence is E_guide[min(w, c)] / E_posterior[min(1, c / w)]. That bounds the variance, and
    counts the topologies outside its DAG. If the guide is too poor, this raises `ValueError`.
    """
    weighted = weigh(rng_key, guide, params, (args, kwargs), num_draws, model)
    posterior, log_cap = weighted.posterior_log_weights, math.inf
    if np.isnan(posterior).any() or isinstance(guide, AutoBNAFNormal):
        raise ValueError(
            "The evidence needs a guide that can draw any value and can score it. AutoBNAFNormal "
            "cannot, nor can AutoDAIS or AutoGuideList as an SBNGuide's rest. Use AutoNormal, "
            "AutoMultivariateNormal or AutoIAFNormal."
        )
    if len(posterior):
        # Above about this, the posterior's draws see a region more often than the guide's do.
        cap = _CAP * max(num_draws / len(posterior), 1.0)
        log_cap = log_mean_exp(weighted.log_weights) + math.log(cap)
    capped = np.minimum(weighted.log_weights, log_cap)
    estimate = log_mean_exp(capped)
    variance = np.exp(capped - estimate).var(ddof=1) / num_draws
    if (reach := weighted.reach(log_cap)).any():
        estimate -= math.log(reach.mean())
        variance += variance_of_mean(reach / reach.mean()) + len(reach) ** -2
    has_heavy_tail = not len(posterior) and weighted.pareto_k > HIGHEST_PARETO_K
    if has_heavy_tail or weighted.missed_mass > _MOST_MISSED_MASS or variance > _LARGEST_ERROR**2:
        raise ValueError(
            f"The guide is too far from the posterior to give the evidence ({weighted.figures}). "
            "Train it for longer, or use stepping_stone, which needs no guide."
        )
    trace = weighted.model.trace_draw(weighted.samples, capped.argmax())
    return Evidence(estimate, math.sqrt(variance), unnormalised_sites(trace))

"""Importance weights for the draws of any guide."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax, random
from numpyro import handlers

from numpyro_phylo.diagnostics.weighted_draws import WeightedDraws
from numpyro_phylo.distributions.sbn import SBN
from numpyro_phylo.mcmc.chains import joined, taken
from numpyro_phylo.target.full import Unconstrained
from numpyro_phylo.target.model import Model, Values
from numpyro_phylo.target.sites import Trace, is_latent, latent_values, log_joint, unwrap
from numpyro_phylo.vi.family import Draw, Family
from numpyro_phylo.vi.other_sites import has_density
from numpyro_phylo.vi.particles import paired_traces
from numpyro_phylo.vi.sbn_guide import SBNGuide
from numpyro_phylo.vi.search import is_inside
from numpyro_phylo.vi.tree_guide import with_derived_sites

_FEWEST_DRAWS, _BATCH = 25, 500


def reweight(
    rng_key: Array,
    guide: Callable[..., Any],
    params: Values,
    *args: Any,
    num_draws: int = 4000,
    model: Callable[..., Any] | None = None,
    **kwargs: Any,
) -> WeightedDraws:
    """Weigh draws from a fitted guide by the model, and warn if the fit cannot be trusted.

    :param guide: an `SBNGuide`, an autoguide, or any other guide with a density.
    :param args: the model's, as are further keywords.
    :param model: needed only if the guide has no attribute `model`.
    """
    weighted = weigh(rng_key, guide, params, (args, kwargs), num_draws, model)
    if not weighted.is_reliable:
        warnings.warn(str(weighted), stacklevel=2)
    return weighted


def weigh(
    rng_key: Array, guide: Any, params: Values, arguments: Any, num_draws: int, model: Any
) -> WeightedDraws:
    if num_draws < _FEWEST_DRAWS:
        raise ValueError(f"num_draws must be at least {_FEWEST_DRAWS}, found {num_draws}.")
    if not isinstance(guide, SBNGuide):
        return _weigh_traces(rng_key, guide, params, arguments, num_draws, model)
    if model not in (None, guide.model):
        raise ValueError("An SBNGuide serves only the model that it was made for.")
    family, target = guide.family, guide.model_at(params, *arguments)
    _require_density(family.rest.has_density)
    guide.check_arguments(*arguments)

    def weighed(draw: Draw) -> tuple[Values, Array]:
        return with_derived_sites(target, family.values(target, draw)), family.log_weight(
            target, draw
        )

    def batch(key: Array, params: Values) -> tuple[Values, Array]:
        return lax.map(weighed, family.draw(key, params, _BATCH))

    samples, log_weights = _in_batches(batch, rng_key, params, num_draws)
    posterior = guide.posterior_draws(random.fold_in(rng_key, num_draws), params)
    if family.rest.can_score:
        of_posterior = log_ratios(target, partial(trace_log_prob, family, params))(posterior)
    else:
        of_posterior = np.where(is_inside(family.dags, posterior), np.nan, np.inf)
    return WeightedDraws(samples, log_weights, target, of_posterior)


def log_ratios(model: Model, log_prob: Callable[[Trace], Array]) -> Callable[[Values], np.ndarray]:
    """A function that gives the model's log density less another, at each of a batch of values."""

    def log_ratio(values: Values) -> Array:
        trace = model.trace(values)
        return log_joint(trace) - log_prob(trace)

    compiled = jax.jit(lambda draws: lax.map(log_ratio, draws))
    return lambda draws: _or_ruled_out(compiled(draws))


def trace_log_prob(family: Family, params: Values, trace: Trace) -> Array:
    return family.log_probs(params, jax.tree.map(lambda x: x[None], Unconstrained.of(trace)))[0]


def _weigh_traces(
    rng_key: Array, guide: Any, params: Values, arguments: Any, num_draws: int, model: Any
) -> WeightedDraws:
    if (model := model or getattr(guide, "model", None)) is None:
        raise ValueError("This guide does not know its model. Pass it as model=.")
    target = Model(handlers.substitute(model, params), *arguments)

    def weighed(params: Values, key: Array) -> tuple[Values, Array]:
        of_guide, of_model = paired_traces(key, params, model, guide, arguments)
        _require_density(has_density(guide, of_guide))
        if any(
            isinstance(unwrap(site["fn"]), SBN) for site in filter(is_latent, of_guide.values())
        ):
            raise ValueError(
                "Weights cannot show how much of the posterior lies outside this guide's DAG. Use "
                "SBNGuide(model, dag), which measures that."
            )
        values = latent_values(of_model)
        return with_derived_sites(target, values), log_joint(of_model) - log_joint(of_guide)

    def batch(key: Array, params: Values) -> tuple[Values, Array]:
        return lax.map(partial(weighed, params), random.split(key, _BATCH))

    return WeightedDraws(*_in_batches(batch, rng_key, params, num_draws), target)


def _in_batches(
    batch: Callable[..., Any], rng_key: Array, params: Values, num_draws: int
) -> tuple[Values, np.ndarray]:
    compiled, starts = jax.jit(batch), range(0, num_draws, _BATCH)
    batches = [jax.device_get(compiled(random.fold_in(rng_key, i), params)) for i in starts]
    samples, log_weights = taken(joined(*batches), slice(num_draws))
    if not np.isfinite(log_weights).any():
        raise ValueError(
            f"The model rules out all {num_draws} draws from the guide. If the losses of SVI "
            "became NaN, train again with a smaller step size."
        )
    return samples, _or_ruled_out(log_weights)


def _or_ruled_out(log_weights: Any) -> np.ndarray:
    return np.where(np.isnan(log_weights), -np.inf, log_weights)


def _require_density(is_known: bool) -> None:
    if not is_known:
        raise ValueError(
            "The guide puts some sites at a point, as AutoDelta does, so its draws have no "
            "weights. Use one with a spread, such as AutoNormal."
        )

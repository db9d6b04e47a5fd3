"""Guides that are set up from weighted draws of the prior, so that no sampler need be compiled."""

import jax
import numpy as np
import numpyro
from jax import random
from numpyro import handlers
from numpyro.infer import SVI
from numpyro.infer.util import compute_log_probs
from scipy.special import logsumexp

import numpyro_phylo as phylo


def posterior_and_evidence(model, num_draws=100_000, num_kept=3000):
    """By simple Monte Carlo."""

    def draw(key):
        log_probs, trace = compute_log_probs(handlers.seed(model, key), (), {}, {})
        seen = [name for name in log_probs if trace[name]["is_observed"]]
        values = {name: trace[name]["value"] for name in log_probs if name not in seen}
        return values, sum((log_probs[name] for name in seen), 0.0)

    keys = random.split(random.key(0), num_draws)
    values, log_weights = jax.device_get(jax.jit(lambda: jax.lax.map(draw, keys, batch_size=500))())
    estimate = logsumexp(log_weights) - np.log(num_draws)
    weights = np.exp(log_weights - estimate)
    rows = np.random.default_rng(0).choice(num_draws, num_kept, p=weights / num_draws)
    evidence = phylo.Evidence(estimate, weights.std() / num_draws**0.5)
    return jax.tree.map(lambda x: x[rows], values), evidence


def z_score(found, exact):
    difference = phylo.bayes_factor(found, exact, same_priors=True)
    return difference.log_bayes_factor / difference.standard_error


def svi_for(guide, loss=None, step_size=0.003):
    return SVI(guide.model, guide, numpyro.optim.Adam(step_size), loss or phylo.VIMCO())


def first_params(guide):
    svi = svi_for(guide)
    return svi.get_params(svi.init(random.key(0)))


def jittered(params, scale=0.1):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: x + scale * rng.normal(size=np.shape(x)), params)

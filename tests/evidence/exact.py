"""The evidence of small models, without a sampler or a guide."""

import jax
import numpy as np
from jax import random
from numpyro import handlers
from numpyro.infer.util import compute_log_probs
from scipy.special import logsumexp

import numpyro_phylo as phylo


def simple_monte_carlo(model, num_draws):
    """The mean likelihood of draws from the prior."""

    def log_likelihood(key):
        log_probs, trace = compute_log_probs(handlers.seed(model, key), (), {}, {})
        return sum((x for name, x in log_probs.items() if trace[name]["is_observed"]), 0.0)

    keys = random.split(random.key(0), num_draws)
    values = np.asarray(jax.jit(lambda: jax.lax.map(log_likelihood, keys, batch_size=500))())
    estimate = logsumexp(values) - np.log(num_draws)
    return phylo.Evidence(estimate, np.exp(values - estimate).std() / num_draws**0.5)


def z_score(found, exact):
    difference = phylo.bayes_factor(found, exact)
    return difference.log_bayes_factor / difference.standard_error

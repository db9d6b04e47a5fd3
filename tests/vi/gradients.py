"""An objective's gradient with no estimator's tricks: every tuple of topologies is summed over."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import lax, random
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import log_density

import numpyro_phylo as phylo
from tests.mcmc import small_models
from tests.mcmc.enumeration import all_topologies


def with_parameters(num_taxa):
    kappa = numpyro.sample("kappa", dist.LogNormal(1.0, 0.5))
    rate = numpyro.param("rate", 0.8, constraint=dist.constraints.positive)
    tree = small_models.sample_tree(num_taxa)
    small_models.observe(tree, phylo.HKY(kappa, small_models.FREQS), clock_rate=rate)


def enumerated_bound(guide, objective, parents, params, key):
    """For one unrooted tree, and one draw of the continuous noise for each particle."""
    family, model = guide.family, guide.model_at(params)
    factor, own = family.trees["tree"], family.tree_params(params, "tree")
    log_probs, places = factor.locate(own, parents)

    def log_weights(key):
        rest_key, noise_key = random.split(key)
        white, rest_log_prob = family.rest.draw(rest_key, params)
        others = family.whitening.global_vector(white)
        noise = random.normal(noise_key, (parents.shape[1] - 1,))

        def on_topology(parent, log_prob, places):
            field = factor.fields(own, places)["tree"]
            x = field.draw(noise, others)
            position = {"tree": x} | family.whitening.colour(white)
            values = {name: jnp.exp(value) for name, value in position.items()}
            values["tree"] = phylo.Tree(parent, values["tree"], factor.taxa)
            log_p = log_density(model.run, (), {}, values)[0] + ravel_pytree(position)[0].sum()
            log_q = log_prob + field.log_prob(x, others) + rest_log_prob
            return log_p - log_q + family.whitening.log_jacobian

        return jax.vmap(on_topology)(parents, log_probs, places)

    size = objective.num_particles
    table = jax.vmap(log_weights)(random.split(key, size))
    tuples = np.array([*itertools.product(range(len(parents)), repeat=size)])
    bounds = jax.vmap(objective.bound)(table[np.arange(size), tuples])
    return jnp.exp(log_probs[tuples].sum(axis=1)) @ bounds


def largest_z(guide, params, objective, num_draws, num_exact_draws=None):
    """Over the bound and every parameter. The model's other sites must be positive numbers."""

    def mean_and_variance(function, seed, size):
        def flat(key):
            return ravel_pytree(jax.value_and_grad(function)(params, key))[0]

        draws = np.asarray(
            jax.jit(lambda x: lax.map(flat, x))(random.split(random.key(seed), size))
        )
        return draws.mean(axis=0), draws.var(axis=0) / size

    parents = all_topologies(guide.held_out["tree"].taxa).parent
    found = mean_and_variance(
        lambda params, key: -objective.loss(key, params, guide.model, guide), 0, num_draws
    )
    exact = mean_and_variance(
        lambda *x: enumerated_bound(guide, objective, parents, *x), 1, num_exact_draws or num_draws
    )
    return (abs(found[0] - exact[0]) / np.sqrt(found[1] + exact[1] + 1e-20)).max()

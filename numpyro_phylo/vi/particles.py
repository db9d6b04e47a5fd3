"""Draws from a guide with their log weights, in the form that gradient estimators need."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax, random
from jax.flatten_util import ravel_pytree
from numpyro import handlers

from numpyro_phylo.distributions.separable_tree import SeparableTree
from numpyro_phylo.target.model import Context, Values
from numpyro_phylo.target.sites import Trace, is_latent, is_latent_tree, log_joint, log_prob_of
from numpyro_phylo.vi.family import Draw
from numpyro_phylo.vi.sbn_guide import SBNGuide


class Particles(NamedTuple):
    """The last three serve only for their gradients, which add up to that of a log weight."""

    log_weights: Array
    total: Array  # Through continuous values, and directly.
    path: Array  # Through continuous values alone, for parameters that have no share in `total`.
    discrete_log_probs: Array


def draw_particles(
    rng_key: Array, params: Values, guide: SBNGuide, arguments: Any, size: int, power: Any
) -> Particles:
    family = guide.family
    context = Context({}, {}, {}, {}, alignment_power=power, slack=family.slack)
    draws = family.draw(rng_key, params, size)
    learnt = {name: params[name] for name in family.model_params}

    def particle(draw: Draw) -> Particles:
        fixed = lax.stop_gradient(draw)

        def log_weight(inputs: Any) -> Array:
            moved = fixed._replace(numbers=inputs[0], white=inputs[1])
            return family.log_weight(guide.model_at(inputs[2], *arguments), moved, context)

        value, gradient, _ = safe_gradient(log_weight, (draw.numbers, draw.white, learnt))
        others = family.whitening.global_vector(draw.white)
        shifts = {name: field.shift(others) for name, field in fixed.fields.items()}
        total = dot(gradient, (shifts, draw.white, learnt)) - draw.rest_log_prob
        return Particles(value, total, dot(gradient[0], draw.numbers), draw.discrete_log_prob)

    return jax.vmap(particle)(draws)


def trace_particles(
    rng_key: Array, params: Values, model: Any, guide: Any, arguments: Any, size: int
) -> Particles:
    """For a guide that is written by hand."""

    def particle(rng_key: Array) -> Particles:
        def log_weight(params: Values) -> Array:
            of_guide, of_model = paired_traces(rng_key, params, model, guide, arguments)
            discrete = _discrete_log_prob(of_guide)
            return (
                log_joint(of_model) - log_joint(of_guide) + discrete - lax.stop_gradient(discrete)
            )

        value, gradient, _ = safe_gradient(log_weight, params)
        discrete = _discrete_log_prob(paired_traces(rng_key, params, model, guide, arguments)[0])
        return Particles(value, dot(gradient, params), jnp.zeros(()), discrete)

    return jax.vmap(particle)(random.split(rng_key, size))


def paired_traces(
    rng_key: Array, params: Values, model: Any, guide: Any, arguments: Any
) -> tuple[Trace, Trace]:
    """A run of the guide, and one of the model on its values."""

    def run(function: Any, rng_key: Array) -> Trace:
        seeded = handlers.substitute(handlers.seed(function, rng_key), params)
        return handlers.trace(seeded).get_trace(*arguments[0], **arguments[1])

    guide_key, model_key = random.split(rng_key)
    of_guide = run(guide, guide_key)
    of_model = run(handlers.replay(model, of_guide), model_key)
    if missing := [k for k, site in of_model.items() if is_latent(site) and k not in of_guide]:
        raise ValueError(f"The guide does not draw the model's sites {missing}.")
    return of_guide, of_model


def _discrete_log_prob(trace: Trace) -> Array:
    total = jnp.zeros(())
    for site in filter(is_latent, trace.values()):
        fn = site["fn"]
        if isinstance(fn, SeparableTree):
            total += fn.topology_log_prob(site["value"])
        elif is_latent_tree(site):
            raise ValueError(
                f"The guide draws {site['name']!r} from {type(fn).__name__}, whose gradient is "
                "unknown. Use an SBN without plates or masks, or SBNGuide."
            )
        elif fn.support.is_discrete and not fn.has_rsample:
            total += log_prob_of(site)
    return total


def safe_gradient(function: Callable[[Any], Any], inputs: Any, has_aux: bool = False) -> Any:
    """The value, the gradient and any second result. A draw that is ruled out has no gradient."""
    value, gradient = jax.value_and_grad(function, has_aux=has_aux)(lax.stop_gradient(inputs))
    value, aux = value if has_aux else (value, None)
    is_finite = jnp.isfinite(value) & jnp.isfinite(ravel_pytree(gradient)[0]).all()
    gradient = jax.tree.map(lambda x: jnp.where(is_finite, x, 0.0), gradient)
    return jnp.where(is_finite, value, -jnp.inf), gradient, aux


def dot(one: Any, other: Any) -> Array:
    return sum(jax.tree.leaves(jax.tree.map(lambda x, y: (x * y).sum(), one, other)), jnp.zeros(()))

"""Finding where a chain starts, and explaining why it cannot."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random
from jax.flatten_util import ravel_pytree
from numpyro.distributions import biject_to
from numpyro.infer import init_to_median, init_to_sample, init_to_uniform
from numpyro.infer.gibbs import subsample_plate_sizes

from numpyro_phylo.compiled.arrays import is_concrete
from numpyro_phylo.distributions.phylo_ctmc import NOT_REVERSIBLE
from numpyro_phylo.mcmc.first_trees import Clues, any_tree, first_tree, given_trees, within_bounds
from numpyro_phylo.mcmc.state import Point
from numpyro_phylo.target.model import Context, Model, Values, has_bounds
from numpyro_phylo.target.sites import (
    Site,
    Trace,
    is_latent,
    is_latent_discrete,
    is_latent_tree,
    latent_values,
    unwrap,
)
from numpyro_phylo.trees.tree import Tree

_MAX_TRIES, _FIRST_SLACK = 100, 0.01


class Wishes(NamedTuple):
    """What the user has said about the start."""

    strategy: Callable[[Site], Any] | None
    trees: Tree | dict[str, Tree] | None
    unconstrained: Values
    first_try: Values  # Constrained values, given up if they have probability zero.


class Start(NamedTuple):
    point: Point
    gradient: Values
    values: Values  # Constrained.
    is_valid: Array
    is_reversible: Array


def find_start(rng_key: Array, model: Model, wishes: Wishes) -> Start:
    """Try random starts until one has a finite density and gradient."""
    attempt = jax.jit(partial(_attempt, model, wishes))

    def try_again(carry: tuple[Array, Start]) -> tuple[Array, Start]:
        return carry[0] + 1, attempt(rng_key, carry[0])

    zero = jnp.zeros((), int)
    nothing = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), attempt.eval_shape(rng_key, zero))
    unfinished = lambda carry: (carry[0] < _MAX_TRIES) & ~carry[1].is_valid  # noqa: E731
    return lax.while_loop(unfinished, try_again, (zero, nothing))[1]


def _attempt(model: Model, wishes: Wishes, rng_key: Array, number: Array) -> Start:
    site_key, tree_key = random.split(random.fold_in(rng_key, number))

    def trace_with(trees: Values, is_dated: bool) -> Trace:
        return model.trace_with(site_key, partial(_first_value, wishes, number, trees, is_dated))

    # A first run, on any trees, shows which data belong to each.
    trace = trace_with({}, False)
    names = [name for name, site in trace.items() if is_latent_tree(site)]
    if is_dated := any(unwrap(trace[name]["fn"]).is_rooted for name in names):
        trace = trace_with({}, True)
    if plates := subsample_plate_sizes(trace):
        raise ValueError(f"MCMC needs all the data, but the plates {list(plates)} are subsampled.")
    given, trees, is_reversible = given_trees(wishes.trees, trace), {}, jnp.array(True)
    units: Values = {}
    for i, name in enumerate(names):
        clues = Clues.find(trace, name, given.get(name))
        for partition in clues.partitions:
            is_reversible &= partition.evolution.substitution.is_reversible()
        trees[name], unit = first_tree(random.fold_in(tree_key, i), clues, number)
        units |= {} if unit is None else {name: unit}

    trace = trace_with(trees, is_dated)
    values = latent_values(trace)
    discrete = {name: values[name] for name in _discrete_sites(trace)}
    slack = jnp.asarray(_FIRST_SLACK, float) if any(map(has_bounds, trace.values())) else None
    position, context = model.unconstrain(trace, Context({}, units, discrete, {}, slack=slack))
    energy, gradient = jax.value_and_grad(model.potential)(position, context)
    is_valid = jnp.isfinite(ravel_pytree((energy, gradient))[0]).all()
    return Start(Point(position, context, energy), gradient, values, is_valid, is_reversible)


def _first_value(wishes: Wishes, number: Array, trees: Values, is_dated: bool, site: Site) -> Any:
    name = site["name"]
    if not is_latent(site):
        return None
    if is_latent_tree(site):
        return within_bounds(site, trees.get(name) or any_tree(site))
    support = site["fn"].support
    if name in wishes.unconstrained:
        value = wishes.unconstrained[name]
        return value if support.is_discrete else biject_to(support)(value)
    value = (wishes.strategy or init_to_uniform)(site)
    if wishes.strategy is None and is_dated and value is not None:
        # Rates and times are seldom near one, so the prior is the better guide.
        value = jnp.stack([init_to_median(site), init_to_sample(site), value])[number % 3]
    if name in wishes.first_try and value is not None:
        return jnp.where(number == 0, wishes.first_try[name], value)
    return wishes.first_try.get(name, value)


def _discrete_sites(trace: Trace) -> list[str]:
    discrete = [*filter(is_latent_discrete, trace.values())]
    for site in discrete:
        if not site["fn"].has_enumerate_support:
            raise ValueError(
                f"Site {site['name']!r} is latent and discrete, and its values cannot be listed. "
                "Observe it, or give it a block of its own in numpyro.infer.Gibbs."
            )
    return [site["name"] for site in discrete]


def refuse_bad_start(model: Model, start: Start) -> None:
    """Raise an error now or, where chains are traced together, as soon as they run."""
    flags = start.is_valid, start.is_reversible
    if not is_concrete(flags):
        jax.debug.callback(_refuse, *flags, _log_probs(model, start.values))
    elif not all(flags):
        _refuse(*flags, _log_probs(model, start.values))


@partial(jax.jit, static_argnums=0)
def _log_probs(model: Model, values: Values) -> Values:
    sites = [site for site in model.trace(values).values() if site["type"] == "sample"]
    return {site["name"]: jnp.sum(site["fn"].log_prob(site["value"])) for site in sites}


def _refuse(is_valid: Any, is_reversible: Any, log_probs: Values) -> None:
    if not is_reversible:
        raise ValueError(NOT_REVERSIBLE)
    if not is_valid:
        found = [
            f"site {k!r} has log probability {v}"
            for k, v in log_probs.items()
            if not np.isfinite(v)
        ]
        raise RuntimeError(
            f"TreeNUTS found no start of positive probability in {_MAX_TRIES} tries. In the last, "
            f"{' and '.join(found) or 'the gradient was not finite'}. If the model rules out some "
            "trees, pass one that it allows as init_tree; for other sites, set init_strategy."
        )

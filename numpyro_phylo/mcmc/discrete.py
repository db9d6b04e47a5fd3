"""A Gibbs sweep over the discrete sites."""

import jax.numpy as jnp
from jax import Array
from numpyro.infer.gibbs import (
    discrete_gibbs_sweep,
    discrete_support_sizes,
    select_discrete_proposal,
)

from numpyro_phylo.mcmc.state import Point
from numpyro_phylo.target.model import Model, Values


def update_discrete(rng_key: Array, model: Model, point: Point) -> Point:
    position, context, energy = point
    trace = model.trace(model.constrain(position, context))
    sizes = discrete_support_sizes(trace, sorted(context.discrete))
    # NumPyro's sweep counts from zero, and a support need not.
    lowest = {name: trace[name]["fn"].enumerate_support(False).min() for name in sizes}

    def values(offsets: Values) -> Values:
        return {k: (offsets[k] + lowest[k]).astype(v.dtype) for k, v in context.discrete.items()}

    offsets, energy = discrete_gibbs_sweep(
        rng_key,
        {name: (value - lowest[name]).astype(int) for name, value in context.discrete.items()},
        energy,
        lambda offsets: model.potential(position, context._replace(discrete=values(offsets))),
        jnp.concatenate([size.ravel() for size in sizes.values()]),
        select_discrete_proposal(random_walk=False, modified=False),
    )
    return Point(position, context._replace(discrete=values(offsets)), energy)

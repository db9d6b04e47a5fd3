"""What an embedding guide is trained on."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random
from numpyro.infer import ELBO

from numpyro_phylo.target.model import Values
from numpyro_phylo.vi.embedding.family import Draw
from numpyro_phylo.vi.particles import dot, safe_gradient

Objective = Literal["sampled", "taylor", "bound"]

# In standard deviations: the step of the second difference that stands for the Hessian.
_STEP = 0.1
_TAYLOR_STEPS = _STEP * np.array([0.0, 1.0, -1.0])
_TAYLOR_WEIGHTS = np.array([1.0, 0.0, 0.0]) + np.array([-1.0, 0.5, 0.5]) / _STEP**2


class EmbeddingLoss(ELBO):
    """The gradient holds each draw's order of joins fixed, and so ignores jumps in topology."""

    can_infer_discrete = True

    def __init__(self, objective: Objective, num_particles: int) -> None:
        super().__init__(num_particles)
        self.objective = objective

    def loss_with_mutable_state(
        self, rng_key: Array, param_map: Values, model: Any, guide: Any, *args: Any, **kwargs: Any
    ) -> Values:
        if getattr(guide, "loss", None) is not self:
            raise ValueError("guide.loss trains only the EmbeddingGuide that it belongs to.")
        guide.check_model(model, args, kwargs)
        family = guide.family

        def log_weight(params: Values, draw: Draw, slots: Any = None) -> tuple[Array, Values]:
            trees = family.decode(params, draw, slots)
            value = family.log_weight(guide.model_at(params, args, kwargs), draw, trees)
            return value, {name: tree.parent for name, tree in trees.items()}

        def expanded(params: Values, draw: Draw) -> tuple[Array, Values]:
            """The noise is one random probe of the Hessian's trace, at the mean's topology."""

            def scaled(step: Any) -> Draw:
                return draw._replace(noise=jax.tree.map(lambda x: step * x, draw.noise))

            trees = family.decode(lax.stop_gradient(params), scaled(0.0))
            slots = {name: tree.slots for name, tree in trees.items()}
            values = lax.map(lambda step: log_weight(params, scaled(step), slots)[0], _TAYLOR_STEPS)
            return _TAYLOR_WEIGHTS @ values, {}

        def particle(key: Array) -> tuple[Array, Array, Array, Values]:
            estimate: Any = expanded if self.objective == "taylor" else log_weight
            value, gradient, parents = safe_gradient(
                lambda params: estimate(params, family.draw(key, params)), param_map, has_aux=True
            )
            score = family.draw(key, param_map).discrete_log_prob if family.discrete else 0.0
            return value, dot(gradient, param_map), jnp.asarray(score), parents

        size = max(self.num_particles, 2 if family.discrete else 1)
        if size == 1:  # This takes less time to compile.
            values, paths, scores, parents = jax.tree.map(lambda x: x[None], particle(rng_key))
        else:
            values, paths, scores, parents = jax.vmap(particle)(random.split(rng_key, size))
        gains = jnp.nan_to_num(values - values.mean(), posinf=0.0, neginf=0.0) / max(size - 1, 1)
        ascent, value = paths.mean() + gains @ scores, values.mean()
        if self.objective == "bound":
            value += _entropy(jnp.hstack(list(parents.values())))
        return {"loss": lax.stop_gradient(ascent) - ascent - value, "mutable_state": None}


def _entropy(parents: Array) -> Array:
    """Of the topologies among these draws. On average it is below that of the guide."""
    return -jnp.log((parents[:, None] == parents).all(axis=2).mean(axis=1)).mean()

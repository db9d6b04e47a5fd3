"""Objectives for `SVI` that have a gradient for topologies."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn, random
from numpyro.infer import ELBO

from numpyro_phylo.mcmc.chains import count, taken
from numpyro_phylo.target.model import Model, Values
from numpyro_phylo.vi.particles import draw_particles, trace_particles
from numpyro_phylo.vi.sbn_guide import STEP, SBNGuide
from numpyro_phylo.vi.search import checked_samples, is_inside

_FIRST_POWER = 0.001
# A draw that the model rules out counts as this much worse than all others.
_RULED_OUT = 10.0


class Coefficients(NamedTuple):
    """What multiplies the gradient of each field of `Particles`."""

    total: Any
    path: Any
    discrete: Any


class _Objective(ELBO):
    can_infer_discrete = True

    def __init__(self, num_particles: int = 10, *, anneal_steps: int = 0) -> None:
        if num_particles < 2:
            raise ValueError(
                f"num_particles must be at least 2, as each is judged by the others. "
                f"Found {num_particles}."
            )
        if anneal_steps < 0:
            raise ValueError(f"anneal_steps must not be negative, found {anneal_steps}.")
        super().__init__(num_particles)
        self.anneal_steps = anneal_steps

    def bound(self, log_weights: Array) -> Array:
        return nn.logsumexp(log_weights) - math.log(len(log_weights))

    def coefficients(self, log_weights: Array) -> Coefficients:
        raise NotImplementedError

    def loss_with_mutable_state(
        self, rng_key: Array, param_map: Values, model: Any, guide: Any, *args: Any, **kwargs: Any
    ) -> Values:
        size, power = self.num_particles, None
        if self.anneal_steps and STEP in param_map:
            power = jnp.minimum(_FIRST_POWER + param_map[STEP] / self.anneal_steps, 1.0)
        if isinstance(guide, SBNGuide):
            guide.check_model(model, args, kwargs)
            particles = draw_particles(rng_key, param_map, guide, (args, kwargs), size, power)
        elif self.anneal_steps:
            raise ValueError("Annealing needs an SBNGuide, which counts the steps.")
        else:
            particles = trace_particles(rng_key, param_map, model, guide, (args, kwargs), size)
        log_weights, *terms = particles
        is_allowed = log_weights > -jnp.inf
        floor = jnp.nan_to_num(log_weights.min(initial=jnp.inf, where=is_allowed), posinf=0.0)
        log_weights = jnp.where(is_allowed, log_weights, floor - _RULED_OUT)
        bound = jnp.where(is_allowed.any(), self.bound(log_weights), -jnp.inf)
        coefficients = self.coefficients(log_weights)
        ascent = sum((c * term).sum() for c, term in zip(coefficients, terms, strict=True))
        return _result(lax.stop_gradient(ascent) - ascent - bound, param_map)


class VIMCO(_Objective):
    """The bound from the mean weight of several draws (Mnih and Rezende 2016).

    Each topology is judged against the bound with its log weight replaced by the others' mean.
    Lengths and heights get the doubly reparameterised gradient (Tucker et al. 2019).

    :param num_particles: draws in each step.
    :param anneal_steps: over so many steps, the power of the alignments rises from 0.001 to 1.
    """

    def coefficients(self, log_weights: Array) -> Coefficients:
        size, weights = len(log_weights), nn.softmax(log_weights)
        replaced = jnp.where(np.eye(size, dtype=bool), _mean_of_others(log_weights), log_weights)
        gains = nn.logsumexp(log_weights) - nn.logsumexp(replaced, axis=1)
        # A constant adds no bias, and this one leaves no noise once the weights are equal.
        return Coefficients(weights, weights**2, gains - weights + 1 / size)


class ReweightedWakeSleep(_Objective):
    """Topologies descend the forward KL divergence, by weighted draws (Bornschein and Bengio 2015).

    That gradient is biased, less so with more particles. All else is as in `VIMCO`.
    """

    def coefficients(self, log_weights: Array) -> Coefficients:
        weights = nn.softmax(log_weights)
        return Coefficients(weights, weights**2, weights - 1 / len(weights))


class LeaveOneOutELBO(_Objective):
    """The usual ELBO, with the other draws as each one's baseline. Arguments are as in `VIMCO`."""

    def bound(self, log_weights: Array) -> Array:
        return log_weights.mean()

    def coefficients(self, log_weights: Array) -> Coefficients:
        share = 1 / len(log_weights)
        return Coefficients(share, share, share * (log_weights - _mean_of_others(log_weights)))


class ForwardKL(ELBO):
    """Minus the guide's mean log density at draws from the posterior. It needs no likelihood.

    :param samples: from `MCMC.get_samples`. Those outside the guide's DAG are left out.
    :param num_particles: how many of them a step takes.
    """

    can_infer_discrete = True

    def __init__(self, samples: Values, num_particles: int = 32) -> None:
        if num_particles < 1:
            raise ValueError(f"num_particles must be at least 1, found {num_particles}.")
        super().__init__(num_particles)
        self._samples = samples

    def loss_with_mutable_state(
        self, rng_key: Array, param_map: Values, model: Any, guide: Any, *args: Any, **kwargs: Any
    ) -> Values:
        if not isinstance(guide, SBNGuide):
            raise TypeError(f"ForwardKL trains an SBNGuide, found {guide!r}.")
        guide.check_model(model, args, kwargs)
        with jax.ensure_compile_time_eval():
            samples = checked_samples(Model(model, *guide.arguments), self._samples)
            samples = jax.device_put(taken(samples, is_inside(guide.family.dags, samples)))
        if not count(samples):
            raise ValueError("None of the samples lies in the guide's DAG.")
        batch = taken(samples, random.randint(rng_key, (self.num_particles,), 0, count(samples)))
        target = guide.model_at(lax.stop_gradient(param_map), args, kwargs)
        log_probs = guide.family.log_probs(param_map, jax.vmap(target.unconstrained)(batch))
        return _result(-log_probs.mean(), param_map)


def _mean_of_others(values: Array) -> Array:
    return (values.sum() - values) / (len(values) - 1)


def _result(loss: Array, params: Values) -> Values:
    return {"loss": loss, "mutable_state": {STEP: params[STEP] + 1} if STEP in params else None}

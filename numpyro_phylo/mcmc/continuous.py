"""NumPyro's NUTS on all continuous values, with the topologies held fixed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax, random
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.hmc_util import build_adaptation_schedule
from numpyro.infer.util import ParamInfo

from numpyro_phylo.mcmc.metric import Masses, Metric, Moments
from numpyro_phylo.mcmc.state import Point
from numpyro_phylo.mcmc.tuning import Phase
from numpyro_phylo.target.coordinates import in_larger_unit
from numpyro_phylo.target.model import Context, Model, Values

_NOT_FOR_INIT_KERNEL = {"model", "potential_fn", "kinetic_fn", "init_strategy"}
# Where the posterior is wide on a log scale, a larger unit changes nothing and must not run away.
_LARGEST_UNIT = 1e12
_MASS_FIELDS = "inverse_mass_matrix", "mass_matrix_sqrt", "mass_matrix_sqrt_inv"
_EARLY_STEPS, _STEPS_PER_FIT = 32, 4
_SHARE_INSIDE = 0.7
# A dated model starts far from its scales, and short trajectories teach the metric as much.
_DEPTH, _DATED_DEPTHS = 10, (6, 10)


class NUTSStep:
    """Branch lengths keep a mass of one: moves change what each entry means, so none can be learnt.

    Their common unit is adapted instead.
    """

    def __init__(self, model: Model, settings: dict[str, Any], num_warmup: int) -> None:
        self._model = model
        self._settings = {k: v for k, v in settings.items() if k not in _NOT_FOR_INIT_KERNEL}
        self._num_warmup = num_warmup
        is_chosen = any(settings[key] is not None for key in ("dense_mass", "inverse_mass_matrix"))
        self._learns_metric = settings["adapt_mass_matrix"] and not is_chosen
        self._init, self._sample = hmc(
            potential_fn_gen=self._potential_given, kinetic_fn=settings["kinetic_fn"]
        )

    def _potential_given(self, context: Context) -> Callable[[Values], Array]:
        potential = self._model.potential if context.slack is None else self._model.cushioned
        return lambda position: potential(position, context)

    def init(
        self, rng_key: Array, point: Point, gradient: Values
    ) -> tuple[HMCState, Context, Moments | None]:
        position, context, energy = point
        others, moments = tuple(sorted(position.keys() - context.parents.keys())), None
        settings = dict(self._settings)
        dense, masses = settings["dense_mass"], settings["inverse_mass_matrix"]
        if self._learns_metric and not context.has_only_lengths(position):
            metric, settings["adapt_mass_matrix"] = Metric(position, context), False
            dense = [metric.dense] if metric.dense else []
            moments, context = metric.start(position, context)
        elif not isinstance(dense, list):
            dense = [others] if dense and others else []
        if not isinstance(masses, dict):
            masses = {} if masses is None else {others: masses}
        masses = masses | _unit_masses(position, context, moments)
        if settings["max_tree_depth"] is None:
            settings["max_tree_depth"] = _DATED_DEPTHS if context.spacings else _DEPTH
        settings |= {"dense_mass": dense, "inverse_mass_matrix": masses, "rng_key": rng_key}
        start = ParamInfo(position, energy, gradient)
        state = self._init(start, self._num_warmup, **settings, model_args=(context,))
        if moments is not None:  # In its last window, NumPyro never restarts the step size.
            last = jnp.array(len(build_adaptation_schedule(self._num_warmup)) - 1)
            state = state._replace(adapt_state=state.adapt_state._replace(window_idx=last))
        return state, context, moments

    def refreshed(self, state: HMCState, context: Context) -> HMCState:
        potential = self._potential_given(context)
        if self._settings["forward_mode_differentiation"]:
            energy, gradient = potential(state.z), jax.jacfwd(potential)(state.z)
        else:
            energy, gradient = jax.value_and_grad(potential)(state.z)
        return state._replace(potential_energy=energy, z_grad=gradient)

    def step(
        self, rng_key: Array, phase: Phase, state: HMCState, point: Point, moments: Moments | None
    ) -> tuple[HMCState, Context, Moments | None]:
        position, context, _ = point
        if self._settings["adapt_mass_matrix"]:
            position, context = _with_adapted_units(position, context, state.z_grad, phase.rate)
        for name, spacing in context.spacings.items():
            rng_key, key = random.split(rng_key)
            x, spacing = spacing.redrawn(key, position[name])
            position = position | {name: x}
            context = context._replace(spacings=context.spacings | {name: spacing})
        before = self.refreshed(state._replace(z=position, rng_key=rng_key), context)
        # NumPyro's sampler takes its settings from this call. The compiler drops the result.
        self.init(rng_key, Point(position, context, before.potential_energy), before.z_grad)
        ones = {sites: (x,) * 3 for sites, x in _unit_masses(position, context, moments).items()}
        state = _with_masses(self._sample(before, (context,)), ones)
        if context.slack is not None:
            state, context = self._within_bounds(before, state, context, phase.rate)
        if moments is None:
            return state, context, None
        return lax.cond(phase.is_tuning, _learn, lambda _, *x: x, before, state, context, moments)

    def _within_bounds(
        self, before: HMCState, after: HMCState, context: Context, rate: Array
    ) -> tuple[HMCState, Context]:
        """NUTS is reversible, so rejecting the steps that end past a bound makes it exact."""
        is_inside = jnp.isfinite(self._model.potential(after.z, context))
        old, new = ((x.z, x.z_grad, x.potential_energy) for x in (before, after))
        z, gradient, energy = jax.tree.map(partial(jnp.where, is_inside), new, old)
        slack = jnp.minimum(context.slack * jnp.exp(2 * rate * (is_inside - _SHARE_INSIDE)), 0.1)
        state = after._replace(z=z, z_grad=gradient, potential_energy=energy)
        return state, context._replace(slack=slack)


def _unit_masses(position: Values, context: Context, moments: Moments | None) -> dict[Any, Array]:
    """Only `Metric` can learn a dated tree's masses, since it needs no spread of draws."""
    trees = context.parents if moments is None else context.units
    return {(name,): jnp.ones_like(position[name]) for name in trees}


def _learn(
    before: HMCState, state: HMCState, context: Context, moments: Moments
) -> tuple[HMCState, Context, Moments]:
    metric = Metric(state.z, context)
    moments = metric.updated(moments, before, state, context)

    def refit() -> tuple[HMCState, Context]:
        masses, tilted = metric.fitted(moments, state.z, context)
        return _with_masses(state, masses), tilted

    is_due = (moments.num_steps < _EARLY_STEPS) | (moments.num_steps % _STEPS_PER_FIT == 0)
    new_state, new_context = lax.cond(is_due, refit, lambda: (state, context))
    return new_state, new_context, moments


def _with_masses(state: HMCState, masses: dict[Any, Masses]) -> HMCState:
    fields = {
        field: getattr(state.adapt_state, field) | {sites: x[i] for sites, x in masses.items()}
        for i, field in enumerate(_MASS_FIELDS)
    }
    return state._replace(adapt_state=state.adapt_state._replace(**fields))


def _with_adapted_units(
    position: Values, context: Context, gradient: Values, rate: Array
) -> tuple[Values, Context]:
    """Steer each tree's unit of length until its coordinates have a precision near one.

    The mean squared gradient measures that precision, whichever branch each coordinate stands for.
    """
    position, units = dict(position), dict(context.units)
    for name, unit in context.units.items():
        excess = jnp.nan_to_num(jnp.minimum(jnp.mean(gradient[name] ** 2) - 1, 3.0))
        size = jnp.minimum(unit.size * jnp.exp(-rate * excess / 2), _LARGEST_UNIT)
        units[name] = unit._replace(size=size)
        position[name] = in_larger_unit(position[name], size / unit.size)
    return position, context._replace(units=units)

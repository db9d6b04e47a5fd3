"""NumPyro's NUTS on all continuous values, with the topologies held fixed."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.hmc_util import build_adaptation_schedule
from numpyro.infer.util import ParamInfo

from numpyro_phylo.target.coordinates import in_larger_unit
from numpyro_phylo.target.model import Context, Model, Values

_NOT_FOR_INIT_KERNEL = {"model", "potential_fn", "kinetic_fn", "init_strategy"}
# Where the posterior is wide on a log scale, a larger unit changes nothing and must not run away.
_LARGEST_UNIT = 1e12
_MASS_FIELDS = "inverse_mass_matrix", "mass_matrix_sqrt", "mass_matrix_sqrt_inv"
_MEMORY = 0.85


class NUTSStep:
    """Branch lengths keep a mass of one: moves change what each entry means, so none can be learnt.

    Their common scale is adapted by `with_adapted_units`.
    """

    def __init__(self, model: Model, settings: dict[str, Any], num_warmup: int) -> None:
        self._model = model
        self._settings = {k: v for k, v in settings.items() if k not in _NOT_FOR_INIT_KERNEL}
        self._num_warmup = num_warmup
        self._init, self._sample = hmc(
            potential_fn_gen=self._potential_given, kinetic_fn=settings["kinetic_fn"]
        )

    def _potential_given(self, context: Context) -> Callable[[Values], Array]:
        return lambda position: self._model.potential(position, context)

    def init(self, rng_key: Array, start: ParamInfo, context: Context) -> HMCState:
        others = tuple(sorted(start.z.keys() - context.parents.keys()))
        dense, masses = self._settings["dense_mass"], self._settings["inverse_mass_matrix"]
        if isinstance(dense, bool):
            dense = [others] if dense and others else []
        if not isinstance(masses, dict):
            masses = {} if masses is None else {others: masses}
        masses = masses | {(name,): jnp.ones_like(start.z[name]) for name in context.parents}
        settings = self._settings | {"dense_mass": dense, "inverse_mass_matrix": masses}
        return self._init(
            start, self._num_warmup, **settings, model_args=(context,), rng_key=rng_key
        )

    def refreshed(self, state: HMCState, context: Context) -> HMCState:
        potential = self._potential_given(context)
        if self._settings["forward_mode_differentiation"]:
            energy, gradient = potential(state.z), jax.jacfwd(potential)(state.z)
        else:
            energy, gradient = jax.value_and_grad(potential)(state.z)
        return state._replace(potential_energy=energy, z_grad=gradient)

    def first_spreads(self, state: HMCState, context: Context) -> dict[Any, Array]:
        """For each block of masses, sums of squared changes in position and in gradient.

        NumPyro sets no mass for the first hundred steps, which on a sharp likelihood cost as much
        as all the rest. Until it does, the ratio of these spreads serves instead.
        """
        if (
            not self._settings["adapt_mass_matrix"]
            or self._settings["inverse_mass_matrix"] is not None
        ):
            return {}
        masses = state.adapt_state.inverse_mass_matrix.items()
        return {k: jnp.full((2, len(m)), 1e-12) for k, m in masses if k[0] not in context.parents}

    def step(
        self, rng_key: Array, state: HMCState, context: Context, spreads: dict[Any, Array]
    ) -> tuple[HMCState, dict[Any, Array]]:
        before = self.refreshed(state, context)._replace(rng_key=rng_key)
        # NumPyro's sampler takes its settings from this call. The compiler drops the result.
        self.init(rng_key, ParamInfo(before.z, before.potential_energy, before.z_grad), context)
        state = self._sample(before, (context,))
        adapted = state.adapt_state
        masses = [dict(getattr(adapted, field)) for field in _MASS_FIELDS]
        for mass, name in itertools.product(masses, context.parents):
            mass[(name,)] = jnp.ones_like(state.z[name])

        spreads = dict(spreads)
        is_early = state.i < min(self._first_estimate(), self._num_warmup)
        for sites, sums in spreads.items():
            changes = _flat(state, sites) - _flat(before, sites)
            spreads[sites] = sums = jnp.where(is_early, _MEMORY * sums + changes**2, sums)
            scale = jnp.clip(sums[0] / sums[1], 1e-20, 1.0) ** 0.25
            for mass, value in zip(masses, (scale**2, 1 / scale, scale), strict=True):
                value = jnp.diag(value) if mass[sites].ndim == 2 else value
                mass[sites] = jnp.where(is_early & jnp.isfinite(scale).all(), value, mass[sites])
        adapted = adapted._replace(**dict(zip(_MASS_FIELDS, masses, strict=True)))
        return state._replace(adapt_state=adapted), spreads

    def _first_estimate(self) -> int:
        windows = build_adaptation_schedule(self._num_warmup)
        return int(windows[1].end) if len(windows) > 1 else self._num_warmup // 2


def _flat(state: HMCState, sites: tuple[str, ...]) -> Array:
    return jnp.stack(
        [ravel_pytree([x[name] for name in sites])[0] for x in (state.z, state.z_grad)]
    )


def with_adapted_units(
    position: Values, context: Context, gradient: Values, rate: Array
) -> tuple[Values, Context]:
    """Steer each tree's unit of length until its coordinates have a precision near one.

    The mean squared gradient measures that precision, whichever branch each coordinate stands for.
    """
    position, units = dict(position), dict(context.units)
    for name, unit in context.units.items():
        excess = jnp.nan_to_num(jnp.minimum(jnp.mean(gradient[name] ** 2) - 1, 3.0))
        units[name] = jnp.minimum(unit * jnp.exp(-rate * excess / 2), _LARGEST_UNIT)
        position[name] = in_larger_unit(position[name], units[name] / unit)
    return position, context._replace(units=units)

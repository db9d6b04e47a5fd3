"""Generalized pruning in plain JAX: any device, and derivatives of any order."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from numpyro_phylo.dag_pruning import wiring
from numpyro_phylo.data.patterns import SitePatterns

_NO_SCALE = -1e300


class Structure(NamedTuple):
    wiring: Any
    slots: Any  # 0, 1, ...: their number is needed before any value is known.


class _Messages(NamedTuple):
    values: Array  # (slots, categories, states, patterns)
    log_scales: Array  # (slots, categories, 1, patterns)

    def joined(self, one: Any, other: Any) -> tuple[Array, Array]:
        scale = self.log_scales[one] + self.log_scales[other]
        return self.values[one] * self.values[other], scale


Inputs = tuple[Structure, SitePatterns]


def site_log_likelihoods(matrices: Array, inputs: Inputs) -> Array:
    total = _ascend(matrices, inputs).joined(wiring.TOTAL, wiring.ONES)
    return _log_total(*total)[inputs[1].pattern_of_site]


def edge_log_likelihoods(matrices: Array, inputs: Inputs) -> Array:
    """For each edge, Σ over sites of log Σ over the trees that have it of P(tree, site)."""
    slots = jnp.asarray(inputs[0].wiring)
    # What is sent to a taxon goes to a slot that is no longer needed.
    outs = jnp.where(slots[:, wiring.LEAFWARD] < 0, wiring.TOTAL, slots[:, wiring.LEAFWARD])
    steps = matrices.swapaxes(2, 3), slots[:, wiring.ABOVE], slots[:, wiring.SISTER], outs
    messages = lax.scan(_send, _ascend(matrices, inputs), steps, reverse=True)[0]

    def score(edge: tuple[Array, Array]) -> Array:
        (upper, one), (lower, other) = messages.joined(*edge[1][:2]), messages.joined(*edge[1][2:4])
        return _log_total(upper * (edge[0] @ lower), one + other)[inputs[1].pattern_of_site].sum()

    return lax.map(score, (matrices, slots))


def _ascend(matrices: Array, inputs: Inputs) -> _Messages:
    (slots, all_slots), (codes, allowed, _) = jax.tree.map(jnp.asarray, inputs)
    shape = len(all_slots), *matrices.shape[1:3], codes.shape[1]
    given = jnp.r_[wiring.ONES, wiring.ROOT, wiring.first_slot(jnp.arange(len(codes))) + 1]
    values = jnp.zeros(shape).at[given[:2]].set(1.0)
    values = values.at[given[2:]].set(allowed[codes].swapaxes(1, 2)[:, None].astype(float))
    start = _Messages(values, jnp.full_like(values[:, :, :1], _NO_SCALE).at[given].set(0.0))
    steps = matrices, *(slots[:, i] for i in (wiring.LEFT, wiring.RIGHT, wiring.ROOTWARD))
    return lax.scan(_send, start, steps)[0]


def _send(messages: _Messages, step: tuple[Array, ...]) -> tuple[_Messages, None]:
    matrix, one, other, out = step
    joined, scale = messages.joined(one, other)
    new = matrix @ joined
    size = lax.stop_gradient(new.sum(axis=1, keepdims=True))
    values, log_scales = messages
    top = jnp.maximum(jnp.where(size > 0, scale + jnp.log(size), _NO_SCALE), log_scales[out])
    total = new * _unit(scale, top) + values[out] * _unit(log_scales[out], top)
    return _Messages(values.at[out].set(total), log_scales.at[out].set(top)), None


def _unit(log_scale: Array, top: Array) -> Array:
    return jnp.exp(jnp.minimum(log_scale - top, 700.0)) * (top > _NO_SCALE)


def _log_total(values: Array, log_scales: Array) -> Array:
    """Summed over categories and states."""
    totals, log_scales = values.sum(axis=1), log_scales[:, 0]
    top = jnp.where(totals > 0, log_scales, _NO_SCALE).max(axis=0)
    total = (totals * _unit(log_scales, top)).sum(axis=0)
    return jnp.where(total == 0, -jnp.inf, jnp.log(jnp.where(total == 0, 1.0, total)) + top)

"""A birth-death process whose rates change at set heights (Stadler et al. 2013).

A lineage at height t has a sampled descendant with probability u(t), and just one given one with
a density proportional to q(t). Back in time, u′ = ψ + r u − λ u² and q′ = (r − 2 λ u) q, where
r = λ − μ − ψ. The solutions here are sums of positive terms, so none loses digits.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax, nn

from numpyro_phylo.populations.curves import piece_at
from numpyro_phylo.populations.numerics import expm1_ratio


class Rates(NamedTuple):
    """For each lineage. Sampling removes it."""

    birth: Any
    death: Any
    sampling: Any


class _Passage(NamedTuple):
    """What a stretch of time at constant rates does."""

    sampled: Array  # u at its older end
    log_ratio: Array  # of q, older over younger
    mass: Array  # ∫ λ q, over q at its younger end


def _passage(rates: Rates, sampled: Any, span: Any) -> _Passage:
    birth, death, sampling = rates
    growth = birth - death - sampling
    speed = jnp.sqrt(growth**2 + 4 * birth * sampling + 1e-200)
    # (speed ± growth) / 2. Their product is λψ, which gives the smaller one without cancelling.
    larger = (speed + jnp.where(growth > 0, growth, -growth)) / 2
    is_flat = speed < 1e-90
    smaller = jnp.where(is_flat, speed - larger, birth * sampling / jnp.where(is_flat, 1.0, larger))
    plus, minus = jnp.where(growth > 0, larger, smaller), jnp.where(growth > 0, smaller, larger)
    decay, reach = jnp.exp(-speed * span), span * expm1_ratio(-speed * span)
    scale = decay + reach * (birth * sampled + minus)
    return _Passage(
        (decay * sampled + reach * (sampling + sampled * plus)) / scale,
        -speed * span - 2 * jnp.log(scale),
        birth * reach / scale,
    )


class Epochs(NamedTuple):
    """Each field has an entry for each epoch, from the present backwards."""

    starts: Array
    rates: Rates
    sampled: Array  # u and log q at its start
    log_q: Array

    @classmethod
    def solve(cls, rates: Rates, change_times: Any, rho: Any) -> Epochs:
        """`rho` is the probability of sampling each lineage at the present."""

        def cross(sampled: Array, epoch: tuple[Rates, Array]) -> tuple[Array, _Passage]:
            passage = _passage(epoch[0], sampled, epoch[1])
            return passage.sampled, passage

        starts, first = jnp.append(0.0, change_times), jnp.asarray(rho, float)
        rates = Rates(*(jnp.broadcast_to(rate, starts.shape) for rate in rates))
        ends = lax.scan(cross, first, (Rates(*(rate[:-1] for rate in rates)), jnp.diff(starts)))[1]
        log_q = jnp.append(0.0, ends.log_ratio.cumsum())
        return cls(starts, rates, jnp.append(first, ends.sampled), log_q)

    def rates_at(self, heights: Any) -> Rates:
        return Rates(*(rate[piece_at(self.starts[1:], heights)] for rate in self.rates))

    def at(self, heights: Any) -> tuple[Array, Array]:
        """u and log q."""
        epoch = piece_at(self.starts[1:], heights)
        span = jnp.maximum(heights - self.starts[epoch], 0.0)
        passage = _passage(self.rates_at(heights), self.sampled[epoch], span)
        return passage.sampled, self.log_q[epoch] + passage.log_ratio

    def log_mass(self, start: Array, end: Any) -> Array:
        """The log of ∫ λ q from each height to another."""
        ends = jnp.append(self.starts[1:], jnp.inf)
        young, old = (jnp.clip(jnp.asarray(t)[..., None], self.starts, ends) for t in (start, end))
        sampled, log_q = self.at(young)
        mass = _passage(self.rates, sampled, jnp.maximum(old - young, 0.0)).mass
        terms = log_q + jnp.log(jnp.where(mass > 0, mass, 1.0))
        return nn.logsumexp(jnp.where(mass > 0, terms, -1e300), axis=-1)

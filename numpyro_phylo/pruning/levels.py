"""Pruning a whole level of the tree at once, in plain JAX, for a GPU.

A level is the nodes at one depth. Their number depends on the topology, so the passes are loops of
unknown length, and the derivative is written out. Partials are kept as logs, which lets any number
of children add to their parent at once, with no rescaling.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from numpyro_phylo.compiled.arrays import pad_to_multiple
from numpyro_phylo.pruning.jax_backend import mix_categories
from numpyro_phylo.pruning.process import Process
from numpyro_phylo.trees.traversal import sum_paths

# Patterns are taken in blocks with about so many partials in all.
_PARTIALS_AT_ONCE = 2**28


class _Logs(NamedTuple):
    """A product whose factors can be taken out again, even those that are zero."""

    finite: Array  # The sum of the logs of the others.
    zeros: Array

    @classmethod
    def of(cls, values: Array, top: Array) -> _Logs:
        is_zero = values == 0
        return cls(jnp.where(is_zero, 0.0, jnp.log(values) + top), is_zero.astype(jnp.int32))

    def total(self) -> Array:
        return jnp.where(self.zeros > 0, -jnp.inf, self.finite)


def run(
    process: Process, data: Any, with_gradient: bool, part: Any, num_parts: int
) -> tuple[Array, Process]:
    """As `compiled_backend.run`."""
    num_states, num_patterns = len(process.freqs), len(data.weights)
    partials = len(data.structure) * len(process.category_weights) * num_states * num_patterns
    num_blocks = math.ceil(partials / num_parts / _PARTIALS_AT_ONCE)
    allowed = data.indicators.swapaxes(1, 2).reshape(4 * len(data.indicators), -1)[:num_states]

    def own_blocks(array: Array) -> Array:
        padded = pad_to_multiple(array, (num_parts * num_blocks,))
        blocks = padded.reshape(*array.shape[:-1], num_parts, num_blocks, -1)
        return jnp.moveaxis(jnp.take(blocks, part, axis=-3), -2, 0)

    def prune(block: tuple[Array, Array]) -> Any:
        return _Passes(process, data.structure, block[0], allowed).run(block[1], with_gradient)

    values, gradient = lax.map(prune, (own_blocks(data.codes), own_blocks(data.weights)))
    values = jnp.zeros((num_parts, values.size)).at[part].set(values.ravel())
    return values.ravel()[:num_patterns], jax.tree.map(lambda x: x.sum(axis=0), gradient)


class _Passes:
    """Arrays by node have a row for each inner one, then (categories, states, patterns)."""

    def __init__(self, process: Process, parent: Array, codes: Array, allowed: Array) -> None:
        self.process, self.parent, self.codes, self.allowed = process, parent, codes, allowed
        is_root = jnp.arange(len(parent)) == len(parent) - 1
        depths, reaches_root = sum_paths(parent, jnp.stack([parent >= 0, is_root], 1).astype(int)).T
        self.is_tree = (reaches_root[: len(codes)] == 1).all()
        self.depths = jnp.where(reaches_root > 0, depths, 0)  # Unused nodes are on no level.
        # Few levels are wider. Those take several steps, and narrower ones waste some work.
        self.width = min(2 * math.isqrt(len(parent)), len(parent))

    def run(self, weights: Array, with_gradient: bool) -> tuple[Array, Any]:
        transition, freqs, mixture = self.process
        shape = len(self.parent) - len(self.codes), len(mixture), len(freqs), len(weights)
        below = self._by_levels(self._ascend, _Logs(jnp.zeros(shape), jnp.zeros(shape, "i4")), -1)
        at_root, top = _scaled(_Logs(below.finite[-1], below.zeros[-1]).total())

        def at_top(freqs: Array, mixture: Array) -> Array:
            return mix_categories(_times(freqs[None, None], at_root)[:, 0], top[:, 0], mixture)

        values, pullback = jax.vjp(at_top, freqs, mixture)
        values = jnp.where(self.is_tree, values, jnp.nan)
        if not with_gradient:
            return values, None
        of_root = jnp.log(mixture[:, None, None] * freqs[:, None]) - values
        above = jnp.zeros(shape).at[-1].set(jnp.where(values > -jnp.inf, of_root, -jnp.inf))

        def descend(carry: tuple[Array, Array], nodes: Array) -> Any:
            return self._descend(below, weights, *carry, nodes)

        _, gradient = self._by_levels(descend, (above, jnp.zeros_like(transition)), 1)
        return values, Process(gradient, *pullback(weights))

    def _by_levels(self, update: Any, start: Any, direction: int) -> Any:
        """Pass `update` the nodes of each level, filled up with a number that is out of bounds."""
        order = jnp.argsort(jnp.where(self.depths > 0, direction * self.depths, len(self.parent)))
        order = jnp.pad(order, (0, self.width), constant_values=len(self.parent) - 1)

        def step(carry: tuple[Array, Any]) -> tuple[Array, Any]:
            nodes = lax.dynamic_slice_in_dim(order, carry[0], self.width)
            is_level = self.depths[nodes] == self.depths[nodes[0]]
            nodes = jnp.where(is_level, nodes, len(self.parent))
            return carry[0] + is_level.sum(), update(carry[1], nodes)

        count = (self.depths > 0).sum()
        return lax.while_loop(lambda carry: carry[0] < count, step, (0 * count, start))[1]

    def _row(self, nodes: Array) -> Array:
        """Out of bounds for a tip, so that scatters drop it."""
        return jnp.where(nodes < len(self.codes), len(self.parent), nodes - len(self.codes))

    def _parent_row(self, nodes: Array) -> Array:
        return self._row(self.parent.at[nodes].get(mode="fill", fill_value=0))

    def _message(self, below: _Logs, nodes: Array) -> tuple[Array, Array, _Logs]:
        """Each node's partials with their log scale, and what it sends to its parent."""
        is_tip = (nodes < len(self.codes))[:, None, None, None]
        inner, top = _scaled(_Logs(*(x[self._row(nodes)] for x in below)).total())
        observed = self.allowed[:, self.codes[nodes]].swapaxes(0, 1)[:, None]
        partials, top = jnp.where(is_tip, observed, inner), jnp.where(is_tip, 0.0, top)
        return partials, top, _Logs.of(_times(self.process.transition[nodes], partials), top)

    def _ascend(self, below: _Logs, nodes: Array) -> _Logs:
        rows, message = self._parent_row(nodes), self._message(below, nodes)[2]
        return jax.tree.map(lambda x, term: x.at[rows].add(term, mode="drop"), below, message)

    def _descend(
        self, below: _Logs, weights: Array, above: Array, gradient: Array, nodes: Array
    ) -> tuple[Array, Array]:
        """`above` is the log of the derivative of a log likelihood in a node's partials."""
        rows, (partials, inner_top, message) = self._parent_row(nodes), self._message(below, nodes)
        siblings = jax.tree.map(lambda x, term: x[rows] - term, below, message)
        outside, top = _scaled(above[rows] + siblings.total())
        weighted = outside * weights * jnp.exp(jnp.minimum(top + inner_top, 700.0))
        gradient = gradient.at[nodes].set(weighted @ partials.swapaxes(-1, -2), mode="drop")
        onward = _times(self.process.transition[nodes].swapaxes(-1, -2), outside)
        return above.at[self._row(nodes)].set(jnp.log(onward) + top, mode="drop"), gradient


def _scaled(logs: Array) -> tuple[Array, Array]:
    """Values over the largest among the states, and the log of that."""
    top = logs.max(axis=-2, keepdims=True)
    top = jnp.where(top == -jnp.inf, 0.0, top)
    return jnp.exp(logs - top), top


def _times(matrices: Array, partials: Array) -> Any:
    """A product of few states fuses with its neighbours if it is written as a sum."""
    if (size := matrices.shape[-1]) > 4:
        return matrices @ partials
    return sum(matrices[..., j, None] * partials[..., j, None, :] for j in range(size))

"""A hand-written gradient that leaves forward mode and higher derivatives working."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Function = Callable[[Any, Any], Array]


def with_fast_gradient(
    reference: Function,
    value: Function,
    value_and_residuals: Callable[[Any, Any], tuple[Array, Any]],
    pullback: Callable[[Any, Any, Any, Array], Any],
) -> Function:
    """A function of ``(params, data)``, differentiable in `params` to any order.

    Values come from `value`, and first derivatives in reverse mode from `value_and_residuals` and
    ``pullback(params, data, residuals, cotangent)``, as with `jax.custom_vjp`. That would forbid
    every other derivative; here they come from `reference`, the same function in plain JAX.
    """

    def push(params: Any, data: Any, tangent: Any) -> Array:
        return jax.jvp(lambda params: reference(params, data), (params,), (tangent,))[1]

    forward = jax.custom_jvp(value_and_residuals)
    backward = jax.custom_jvp(pullback)
    function = jax.custom_jvp(value)

    @forward.defjvp
    def _forward_jvp(primals: Any, tangents: Any) -> Any:
        out, residuals = forward(*primals)
        unused = jax.tree.map(jnp.zeros_like, residuals)
        return (out, residuals), (push(primals[0], primals[1], tangents[0]), unused)

    @backward.defjvp
    def _backward_jvp(primals: Any, tangents: Any) -> Any:
        params, data, _, cotangent = primals

        def pull(params: Any, cotangent: Array) -> Any:
            return jax.vjp(lambda params: reference(params, data), params)[1](cotangent)[0]

        return backward(*primals), jax.jvp(pull, (params, cotangent), (tangents[0], tangents[3]))[1]

    @function.defjvp
    def _function_jvp(primals: Any, tangents: Any) -> Any:
        out, residuals = forward(*primals)
        known, linear = jax.tree.leaves((*primals, residuals)), jax.tree.leaves(tangents[0])
        known_tree, linear_tree = map(jax.tree.structure, ((*primals, residuals), tangents[0]))
        num_known = len(known)

        def apply(*args: Array) -> Array:
            params, data, _ = jax.tree.unflatten(known_tree, args[:num_known])
            return push(params, data, jax.tree.unflatten(linear_tree, args[num_known:]))

        def transpose(*args: Array) -> list[Array]:
            return jax.tree.leaves(backward(*jax.tree.unflatten(known_tree, args[:-1]), args[-1]))

        return out, _linear_map.bind(
            *known, *linear, apply=apply, transpose=transpose, num_known=num_known, shape=out.shape
        )

    return function


# A map that is linear in all but its first `num_known` arguments, with its own transpose.
_linear_map = Primitive("numpyro_phylo_linear_map")


def _apply(*args: Array, apply: Callable[..., Array], **_: Any) -> Array:
    return apply(*args)


def _result_type(*args: Any, shape: tuple[int, ...], **_: Any) -> Any:
    return args[-1].update(shape=shape, weak_type=False)


def _jvp(primals: Any, tangents: Any, *, apply: Callable[..., Array], **_: Any) -> Any:
    return jax.jvp(apply, tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))


def _transpose(cotangent: Any, *args: Any, transpose: Any, num_known: int, **_: Any) -> list[Any]:
    pulled = transpose(*args[:num_known], ad.instantiate_zeros(cotangent))
    return [
        result if ad.is_undefined_primal(arg) else None
        for arg, result in zip(args, [None] * num_known + pulled, strict=True)
    ]


def _batch(
    args: Any, axes: Any, *, apply: Any, transpose: Any, num_known: int, shape: tuple[int, ...]
) -> tuple[Array, int]:
    size = next(arg.shape[axis] for arg, axis in zip(args, axes, strict=True) if axis is not None)
    known_axes = tuple(axes[:num_known])
    linear = [
        batching.bdim_at_front(arg, axis, size)
        for arg, axis in zip(args[num_known:], axes[num_known:], strict=True)
    ]
    out = _linear_map.bind(
        *args[:num_known],
        *linear,
        apply=jax.vmap(apply, known_axes + (0,) * len(linear)),
        transpose=jax.vmap(transpose, (*known_axes, 0)),
        num_known=num_known,
        shape=(size, *shape),
    )
    return out, 0


_linear_map.def_impl(_apply)
_linear_map.def_abstract_eval(_result_type)
mlir.register_lowering(_linear_map, mlir.lower_fun(_apply, multiple_results=False))
ad.primitive_jvps[_linear_map] = _jvp
ad.primitive_transposes[_linear_map] = _transpose
batching.primitive_batchers[_linear_map] = _batch

"""Calling a kernel from Python on NumPy arrays, which it changes in place."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from numpyro_phylo.compiled.arrays import Unread
from numpyro_phylo.compiled.ffi import build_identity
from numpyro_phylo.compiled.vectors import VECTOR_BYTES

# As in `ffi`, an entry point holds its kernel's name, so that Numba's disk cache recognises it.
_KERNELS: dict[str, Any] = {}


@functools.cache
def from_python(kernel: Any) -> Callable[..., None]:
    name = f"{kernel.__name__}_{build_identity()[:16]}"
    _KERNELS[name] = kernel

    def entry(*arguments: Any) -> None:
        _run(name, arguments)

    entry.__name__ = entry.__qualname__ = name
    dispatcher = numba.njit(entry, _nrt=False, nogil=True)
    with contextlib.suppress(RuntimeError):  # No folder is writable.
        dispatcher.enable_caching()
    return dispatcher


def from_device(
    kernel: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...], by_rows: bool
) -> Any:
    """`ffi.call` for a computation on a GPU, which sends the arrays to the host and back."""
    leaves, structure = jax.tree.flatten(outputs)
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves]
    given = {i: x for i, x in enumerate(leaves) if not isinstance(x, jax.ShapeDtypeStruct)}
    wanted = {i: shapes[i] for i, x in enumerate(leaves) if not isinstance(x, Unread)}

    def run(inputs: Any, given: dict[int, Any]) -> dict[int, np.ndarray]:
        arrays = [*map(allocate, shapes)]
        for i, value in given.items():
            arrays[i][...] = value
        inputs = jax.tree.map(lambda x: np.array(x, order="C")[()], inputs)
        for row in zip(*arrays, strict=True) if by_rows else [arrays]:
            from_python(kernel)(*inputs, *jax.tree.unflatten(structure, row))
        return {i: arrays[i] for i in wanted}

    results = jax.pure_callback(run, wanted, inputs, given, vmap_method="sequential")
    return jax.tree.unflatten(structure, [results.get(i) for i in range(len(leaves))])


@intrinsic(prefer_literal=True)
def _run(typing_context: Any, name: Any, arguments: Any) -> Any:
    if not isinstance(name, types.StringLiteral):
        return None
    kernel_type = types.Dispatcher(_KERNELS[name.literal_value])
    signature = kernel_type.get_call_type(typing_context, tuple(arguments), {})

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        values = cgutils.unpack_tuple(builder, args[1])
        context.get_function(kernel_type, signature)(builder, values)

    return types.void(name, arguments), emit


def allocate(like: Any) -> np.ndarray:
    """An array of this shape and type on a vector's boundary. It costs nothing until written."""
    size = math.prod(like.shape) * like.dtype.itemsize
    memory = np.empty(size + VECTOR_BYTES, np.uint8)
    start = -memory.ctypes.data % VECTOR_BYTES
    return memory[start : start + size].view(like.dtype).reshape(like.shape)

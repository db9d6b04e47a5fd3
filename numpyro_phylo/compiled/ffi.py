"""Calling a Numba function from JAX, as a typed XLA FFI handler.

All knowledge of XLA's C structures (``xla/ffi/api/c_api.h``) is in this file.
"""

import contextlib
import functools
import hashlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from numpyro_phylo.compiled.hardware import on_cpu
from numpyro_phylo.compiled.language import TARGET
from numpyro_phylo.compiled.threads import emit_in_threads

#: Where the fields that we touch lie in their structures, in bytes.
OFFSETS = {
    "XLA_FFI_CallFrame.extension_start": 8,
    "XLA_FFI_CallFrame.args.args": 72,
    "XLA_FFI_CallFrame.rets.rets": 112,
    "XLA_FFI_Buffer.data": 24,
    "XLA_FFI_Buffer.dims": 40,
    "XLA_FFI_Metadata_Extension.extension_base.type": 8,
    "XLA_FFI_Metadata_Extension.metadata": 24,
    "XLA_FFI_Metadata.api_version.struct_size": 8,
    "XLA_FFI_Metadata.api_version.extension_start": 16,
    "XLA_FFI_Metadata.api_version.major_version": 24,
    "XLA_FFI_Metadata.api_version.minor_version": 28,
    "XLA_FFI_Metadata.traits": 32,
}
CONSTANTS = {"XLA_FFI_Extension_Metadata": 1, "XLA_FFI_Api_Version_STRUCT_SIZE": 24}

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_POINTER = cgutils.voidptr_t

# Numba's disk cache cannot recognise a function held in a closure, so a handler holds a name.
_KERNELS: dict[str, tuple[Any, Any, Any, bool]] = {}


def call(
    kernel: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...], by_rows: bool = False
) -> Any:
    """Run ``kernel(*inputs, *outputs)`` inside a JAX computation, and return the outputs.

    Inputs are arrays, scalars and (named) tuples of them. Outputs are the same with a
    `jax.ShapeDtypeStruct` for each array, and reach the kernel uninitialised. Scratch memory is
    one more output. An output given as an array starts with that value, and is updated in place.
    An input may be None, and Numba then drops the branches that test for that.

    With `by_rows`, all outputs have one more axis in front, and a thread runs it for each row.
    """
    inputs = jax.tree.map(jax.numpy.asarray, inputs)
    if not on_cpu():
        from numpyro_phylo.compiled.direct import from_device  # It imports this module.

        return from_device(kernel, inputs, outputs, by_rows)
    target = _register(kernel, _numba_type(inputs), _numba_type(outputs, by_rows), by_rows)
    operands, (results, structure), aliases = jax.tree.leaves(inputs), jax.tree.flatten(outputs), {}
    for position, result in enumerate(results):
        if not isinstance(result, jax.ShapeDtypeStruct):
            aliases[len(operands)] = position
            operands.append(result)
    shapes = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    run = jax.ffi.ffi_call(target, shapes, vmap_method="sequential", input_output_aliases=aliases)
    return jax.tree.unflatten(structure, run(*operands))


def _numba_type(value: Any, by_rows: bool = False) -> Any:
    if value is None:
        return types.none
    if isinstance(value, tuple):
        return types.BaseTuple.from_types(
            [_numba_type(item, by_rows) for item in value], type(value)
        )
    scalar = numba.from_dtype(value.dtype)
    return types.Array(scalar, value.ndim - by_rows, "C") if value.ndim else scalar


@functools.cache
def _register(kernel: Any, input_types: Any, output_types: Any, by_rows: bool) -> str:
    identity = f"{kernel.__module__} {input_types} {output_types} {by_rows} {build_identity()}"
    name = f"{kernel.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    _KERNELS[name] = kernel, input_types, output_types, by_rows
    capsule = jax.ffi.pycapsule(_compile_handler(name).ctypes)
    jax.ffi.register_ffi_target(name, capsule, platform="cpu")
    return name


@functools.cache
def _compile_handler(name: str) -> Any:
    def handler(frame: Any) -> int:
        _serve(frame, name)
        return 0  # A null XLA_FFI_Error.

    # One cache file for each kernel, so that processes which compile at once do not collide.
    handler.__name__ = handler.__qualname__ = name
    compiled = CFunc(handler, ((types.voidptr,), types.intp), {}, {"_nrt": False})
    with contextlib.suppress(RuntimeError):  # No folder is writable.
        compiled.enable_caching()
    compiled.compile()
    return compiled


@functools.cache
def _api_version() -> tuple[int, ...]:
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    return tuple(map(int, re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", header)))


@functools.cache
def build_identity() -> str:
    """All that machine code depends on. Numba alone would notice changes to this file only."""
    digest = hashlib.sha256(f"{TARGET} {_api_version()}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


@intrinsic(prefer_literal=True)
def _serve(typing_context: Any, frame: Any, name: Any) -> Any:
    """Answer XLA's query for metadata, or else run the named kernel on the frame's buffers."""
    if not isinstance(name, types.StringLiteral):
        return None  # Numba's second try, after a kernel has failed to compile.
    kernel, input_types, output_types, by_rows = _KERNELS[name.literal_value]
    kernel_type = types.Dispatcher(kernel)
    signature = kernel_type.get_call_type(typing_context, (*input_types, *output_types), {})

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        def run(builder: Any, frame: Any, row: Any) -> None:
            inputs, outputs = (_buffers(builder, frame, x) for x in ("args.args", "rets.rets"))
            values = [_build_value(context, builder, kind, inputs, None) for kind in input_types]
            values += [_build_value(context, builder, kind, outputs, row) for kind in output_types]
            result = kernel.get_compile_result(signature)
            context.add_linking_libs([result.library])
            context.call_internal_no_propagate(builder, result.fndesc, signature, values)

        _answer_metadata_query(builder, frame := args[0])
        if by_rows:
            (count,) = _shape(builder, next(_buffers(builder, frame, "rets.rets")), 0, 1)
            emit_in_threads(builder, count, frame, run)
        else:
            run(builder, frame, None)

    return types.void(frame, name), emit


def _field(builder: Any, structure: Any, name: str, kind: Any) -> Any:
    return cgutils.pointer_add(builder, structure, OFFSETS[name], kind.as_pointer())


def _read(builder: Any, structure: Any, name: str, kind: Any = _POINTER) -> Any:
    return builder.load(_field(builder, structure, name, kind))


def _answer_metadata_query(builder: Any, frame: Any) -> None:
    """XLA first calls a handler with no buffers, to learn which API version it speaks."""
    extension = _read(builder, frame, "XLA_FFI_CallFrame.extension_start")
    with builder.if_then(cgutils.is_not_null(builder, extension)):
        kind = _read(builder, extension, "XLA_FFI_Metadata_Extension.extension_base.type", _INT32)
        is_query = builder.icmp_signed("==", kind, _INT32(CONSTANTS["XLA_FFI_Extension_Metadata"]))
        with builder.if_then(is_query):
            metadata = _read(builder, extension, "XLA_FFI_Metadata_Extension.metadata")
            major, minor = _api_version()
            answers = {
                "api_version.struct_size": _INT64(CONSTANTS["XLA_FFI_Api_Version_STRUCT_SIZE"]),
                "api_version.extension_start": _POINTER(None),
                "api_version.major_version": _INT32(major),
                "api_version.minor_version": _INT32(minor),
                "traits": _INT32(0),
            }
            for name, value in answers.items():
                builder.store(
                    value, _field(builder, metadata, f"XLA_FFI_Metadata.{name}", value.type)
                )
            builder.ret(_INT32(0))


def _shape(builder: Any, buffer: Any, first_axis: int, ndim: int) -> list[Any]:
    dims = _read(builder, buffer, "XLA_FFI_Buffer.dims", _INT64.as_pointer())
    return [builder.load(builder.gep(dims, [_INT64(first_axis + axis)])) for axis in range(ndim)]


def _buffers(builder: Any, frame: Any, side: str) -> Iterator[Any]:
    pointers = _read(builder, frame, f"XLA_FFI_CallFrame.{side}", _POINTER.as_pointer())
    return (builder.load(builder.gep(pointers, [_INT64(i)])) for i in itertools.count())


def _build_value(context: Any, builder: Any, kind: Any, buffers: Iterator[Any], row: Any) -> Any:
    if kind == types.none:
        return context.get_dummy_value()
    if isinstance(kind, types.BaseTuple):
        items = [_build_value(context, builder, item, buffers, row) for item in kind]
        return context.make_tuple(builder, kind, items)
    buffer = next(buffers)
    scalar = kind.dtype if isinstance(kind, types.Array) else kind
    stored = context.get_data_type(scalar)
    data = _read(builder, buffer, "XLA_FFI_Buffer.data", stored.as_pointer())
    if kind is scalar:
        return context.unpack_value(builder, scalar, data)
    shape = _shape(builder, buffer, row is not None, kind.ndim)
    if row is not None:
        data = builder.gep(data, [functools.reduce(builder.mul, shape, row)])
    itemsize = _INT64(context.get_abi_sizeof(stored))
    strides = list(itertools.accumulate(shape[:0:-1], builder.mul, initial=itemsize))[::-1]
    array = context.make_array(kind)(context, builder)
    populate_array(array, data, shape, strides, itemsize, meminfo=None)
    return array._getvalue()

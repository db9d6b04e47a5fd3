"""Running compiled code in several threads. XLA runs its calls one after another."""

import os
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

_INT32, _INT64, _POINTER = ir.IntType(32), ir.IntType(64), cgutils.voidptr_t
# What the threads share, a thread's number, its pthread_t, and whether it failed to start.
_JOB = ir.LiteralStructType([_POINTER, _INT64, _POINTER, _INT32])


def emit_in_threads(builder: Any, count: Any, shared: Any, emit: Callable[..., None]) -> None:
    """``emit(builder, shared, number)`` writes a thread's work.

    The caller does the first's, and that of any thread that the system does not give it.
    """
    worker = _worker(builder.module, emit)
    jobs, null = builder.alloca(_JOB, count), _POINTER(None)

    def field(number: Any, position: int) -> Any:
        return builder.gep(jobs, [number, _INT32(position)])

    def job(number: Any) -> Any:
        return builder.bitcast(builder.gep(jobs, [number]), _POINTER)

    with cgutils.for_range(builder, count) as (number, _):
        for position, value in (0, shared), (1, number), (3, _INT32(1)):
            builder.store(value, field(number, position))
        with builder.if_then(builder.icmp_signed(">", number, _INT64(0))):
            error = _pthread(builder, "create", field(number, 2), null, worker, job(number))
            builder.store(error, field(number, 3))
    with cgutils.for_range(builder, count) as (number, _):
        is_unstarted = cgutils.is_not_null(builder, builder.load(field(number, 3)))
        with builder.if_else(is_unstarted) as (unstarted, started):
            with unstarted:
                builder.call(worker, [job(number)])
            with started:
                _pthread(builder, "join", builder.load(field(number, 2)), null)


def _worker(module: Any, emit: Callable[..., None]) -> Any:
    worker = ir.Function(module, ir.FunctionType(_POINTER, [_POINTER]), "worker")
    worker.linkage = "internal"
    worker.attributes.add("noinline")
    builder = ir.IRBuilder(worker.append_basic_block())
    job = builder.load(builder.bitcast(worker.args[0], _JOB.as_pointer()))
    emit(builder, builder.extract_value(job, 0), builder.extract_value(job, 1))
    builder.ret(_POINTER(None))
    return worker


def _pthread(builder: Any, action: str, *arguments: Any) -> Any:
    if os.name != "posix":
        return _INT32(1)
    kind = ir.FunctionType(_INT32, [x.type for x in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"pthread_{action}")
    return builder.call(function, arguments)

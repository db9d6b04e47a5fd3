"""Explicit SIMD for Numba: a value type with one lane for each site pattern, and its arithmetic.

A value is a stack of machine vectors. One row is a *vector*, four rows (four states) are a *tile*,
and sixteen are a *square*: a 4 x 4 matrix in each lane. Scalars and vectors broadcast against them.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from numpyro_phylo.compiled.language import TARGET

VECTOR_BYTES = 64 if "+avx512f" in TARGET[2].split(",") else 32
TILE = 4

_CONTRACT = ("contract",)  # Lets LLVM fuse a multiplication with an addition.
_INT32 = ir.IntType(32)


class Vectors(types.Type):
    def __init__(self, dtype: Any, rows: int, lanes: int | None = None) -> None:
        self.dtype, self.rows = dtype, rows
        self.lanes = lanes or 8 * VECTOR_BYTES // dtype.bitwidth
        self.scalar = ir.DoubleType() if dtype.bitwidth == 64 else ir.FloatType()
        self.vector = ir.VectorType(self.scalar, self.lanes)
        self.bits = ir.VectorType(ir.IntType(dtype.bitwidth), self.lanes)
        super().__init__(f"Vectors({dtype}, {rows}, {self.lanes})")

    def __reduce__(self) -> Any:
        return Vectors, (self.dtype, self.rows, self.lanes)


@register_model(Vectors)
class _VectorsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vectors) -> None:
        super().__init__(manager, kind, ir.ArrayType(kind.vector, kind.rows))


def shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(list(lanes)))


def splat(builder: Any, vector_type: Any, scalar: Any) -> Any:
    one = builder.insert_element(vector_type(ir.Undefined), scalar, _INT32(0))
    return shuffle(builder, one, one, [0] * vector_type.count)


def _rows(context: Any, builder: Any, value: Any, kind: Any, result: Vectors) -> list[Any]:
    """The machine vectors of a value, broadcast to the type of the result."""
    if isinstance(kind, Vectors):
        return cgutils.unpack_tuple(builder, value, kind.rows) * (result.rows // kind.rows)
    scalar = context.cast(builder, value, kind, result.dtype)
    return [splat(builder, result.vector, scalar)] * result.rows


def _widest(*kinds: Any) -> Vectors | None:
    return max((k for k in kinds if isinstance(k, Vectors)), key=lambda k: k.rows, default=None)


def _lanewise(function: Callable[..., Any], emit_row: Callable[..., Any], arity: int) -> None:
    """Define `function` on `Vectors` by ``emit_row(builder, kind, *machine_vectors)``."""
    typers = {1: lambda x: _widest(x), 2: lambda x, y: _widest(x, y)}
    typer = typers.get(arity, lambda x, y, z: _widest(x, y, z))
    type_callable(function)(lambda _: typer)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = signature.return_type
        operands = [
            _rows(context, builder, value, kind, result)
            for value, kind in zip(args, signature.args, strict=True)
        ]
        rows = [emit_row(builder, result, *row) for row in zip(*operands, strict=True)]
        return cgutils.pack_array(builder, rows)

    lower_builtin(function, Vectors, *[types.Any] * (arity - 1))(emit)
    if arity == 2:
        lower_builtin(function, types.Number, Vectors)(emit)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, _, x, y: getattr(builder, name)(x, y, flags=_CONTRACT)


for _name, _operators in {
    "fadd": (operator.add, operator.iadd),
    "fsub": (operator.sub, operator.isub),
    "fmul": (operator.mul, operator.imul),
    "fdiv": (operator.truediv, operator.itruediv),
}.items():
    for _operator in _operators:
        _lanewise(_operator, _arithmetic(_name), arity=2)


def _vector_function(emit_row: Callable[..., Any]) -> Any:
    """Make a new function for compiled code from its code for one machine vector."""
    _lanewise(emit_row, emit_row, arity=emit_row.__code__.co_argcount - 2)
    return emit_row


def _constant(vector_type: Any, value: float) -> Any:
    return vector_type([value] * vector_type.count)


def _float_format(kind: Vectors) -> tuple[int, int]:
    """The number of fraction bits, and the exponent's bias."""
    return (52, 1023) if kind.dtype.bitwidth == 64 else (23, 127)


@_vector_function
def maximum(builder: Any, _: Vectors, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


@_vector_function
def minimum(builder: Any, _: Vectors, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


@_vector_function
def if_positive(builder: Any, kind: Vectors, test: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", test, kind.vector(None)), then, otherwise)


@_vector_function
def exponent(builder: Any, kind: Vectors, x: Any) -> Any:
    """floor(log2(x)) for positive x, and minus the bias for zero."""
    fraction_bits, bias = _float_format(kind)
    biased = builder.lshr(builder.bitcast(x, kind.bits), _constant(kind.bits, fraction_bits))
    # Placed in the low bits of 2^fraction_bits, an integer is added to it.
    magic = _constant(kind.bits, (bias + fraction_bits) << fraction_bits)
    shifted = builder.bitcast(builder.or_(biased, magic), kind.vector)
    return builder.fsub(shifted, _constant(kind.vector, 2.0**fraction_bits + bias))


@_vector_function
def power_of_two(builder: Any, kind: Vectors, x: Any) -> Any:
    """2^x for a whole number x between minus the bias, which gives zero, and the bias."""
    fraction_bits, bias = _float_format(kind)
    shifted = builder.fadd(x, _constant(kind.vector, 2.0**fraction_bits + bias))
    bits = builder.shl(builder.bitcast(shifted, kind.bits), _constant(kind.bits, fraction_bits))
    return builder.bitcast(bits, kind.vector)


@_vector_function
def log(builder: Any, kind: Vectors, x: Any) -> Any:
    """The logarithm, to rounding error, of a positive x. Zero gives a finite, very low value."""
    fraction_bits, bias = _float_format(kind)
    # Write x = m 2^e with m between sqrt(1/2) and sqrt(2), by moving its bits.
    half_root = ((bias - 1) << fraction_bits) + round((math.sqrt(2) - 1) * 2**fraction_bits)
    gap = (bias << fraction_bits) - half_root
    moved = builder.add(builder.bitcast(x, kind.bits), _constant(kind.bits, gap))
    fraction = builder.and_(moved, _constant(kind.bits, 2**fraction_bits - 1))
    m = builder.bitcast(builder.add(fraction, _constant(kind.bits, half_root)), kind.vector)
    e = exponent(builder, kind, moved)
    # log m = 2 (s + s^3/3 + s^5/5 + ...), where s = (m - 1) / (m + 1) is under 0.172.
    one = _constant(kind.vector, 1.0)
    s = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
    square = builder.fmul(s, s)
    coefficients = [_constant(kind.vector, 2 / (2 * i + 1)) for i in range(fraction_bits // 5)]
    series = coefficients.pop()
    for coefficient in reversed(coefficients):
        series = multiply_add(builder, series, square, coefficient)
    return multiply_add(builder, e, _constant(kind.vector, math.log(2)), builder.fmul(series, s))


def multiply_add(builder: Any, x: Any, y: Any, z: Any) -> Any:
    return builder.fadd(builder.fmul(x, y, flags=_CONTRACT), z, flags=_CONTRACT)


@type_callable(operator.matmul)
def _type_product(_: Any) -> Any:
    return lambda square, tile: tile if isinstance(square, Vectors) else None


@lower_builtin(operator.matmul, Vectors, Vectors)
def _square_times_tile(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    square, tile = (cgutils.unpack_tuple(builder, value) for value in args)
    rows = []
    for i in range(TILE):
        row = builder.fmul(square[TILE * i], tile[0], flags=_CONTRACT)
        for j in range(1, TILE):
            row = multiply_add(builder, square[TILE * i + j], tile[j], row)
        rows.append(row)
    return cgutils.pack_array(builder, rows)


@intrinsic
def outer(_: Any, left: Any, right: Any) -> Any:
    """The square of all products of two tiles' rows."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        xs, ys = (cgutils.unpack_tuple(builder, value) for value in args)
        products = [builder.fmul(x, y, flags=_CONTRACT) for x in xs for y in ys]
        return cgutils.pack_array(builder, products)

    return Vectors(left.dtype, TILE * TILE)(left, right), emit


@intrinsic
def transposed(_: Any, value: Any) -> Any:
    """Of a matrix with four lanes in each row. One row stands for four that are the same."""
    result = Vectors(value.dtype, TILE, TILE)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        columns = [result.vector(ir.Undefined)] * TILE
        for i, row in enumerate(_rows(context, builder, args[0], value, result)):
            for j in range(TILE):
                entry = builder.extract_element(row, _INT32(j))
                columns[j] = builder.insert_element(columns[j], entry, _INT32(i))
        return cgutils.pack_array(builder, columns)

    return result(value), emit


@intrinsic
def unless(_: Any, bit: Any, vector: Any) -> Any:
    """The vector if the bit is zero, and zeros if it is one, with no branch to mispredict."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.sub(args[0], args[0].type(1))
        row = builder.bitcast(builder.extract_value(args[1], 0), vector.bits)
        row = builder.and_(row, splat(builder, vector.bits, mask))
        return cgutils.pack_array(builder, [builder.bitcast(row, vector.vector)])

    return vector(types.int64, vector), emit


def _over_rows(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce_rows(_: Any, tile: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            rows = cgutils.unpack_tuple(builder, args[0])
            return cgutils.pack_array(builder, [reduce(partial(combine, builder, tile), rows)])

        return Vectors(tile.dtype, 1, tile.lanes)(tile), emit

    return reduce_rows


# The vector that combines a tile's states.
sum_rows = _over_rows(_arithmetic("fadd"))
max_rows = _over_rows(maximum)


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """The sum of a vector's lanes, in 64 bits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = builder.extract_value(args[0], 0)
        if vector.dtype != types.float64:
            total = builder.fpext(total, ir.VectorType(ir.DoubleType(), vector.lanes))
        while (count := total.type.count) > 1:
            halves = range(count // 2), range(count // 2, count)
            total = builder.fadd(*(shuffle(builder, total, total, half) for half in halves))
        return builder.extract_element(total, _INT32(0))

    return types.float64(vector), emit

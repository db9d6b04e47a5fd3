"""Moving vectors, tiles and squares to and from memory."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from numpyro_phylo.compiled.language import TARGET, inlined
from numpyro_phylo.compiled.vectors import TILE, VECTOR_BYTES, Vectors, shuffle, splat

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Span(types.Type):
    """A pointer to consecutive items: ``span[i]`` reads or writes one, and ``span + i`` skips."""

    def __init__(self, item: Any) -> None:
        self.item = item
        super().__init__(f"Span({item})")


@register_model(Span)
class _SpanModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Span) -> None:
        super().__init__(manager, kind, manager.lookup(kind.item).get_value_type().as_pointer())


def _span_over(rows: int, lanes: int | None = None) -> Any:
    @intrinsic
    def span_of(_: Any, memory: Any) -> Any:
        item = memory.item if isinstance(memory, Span) else memory.dtype
        dtype = item.dtype if isinstance(item, Vectors) else item
        result = Span(Vectors(dtype, rows, lanes) if rows else dtype)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            data = args[0]
            if not isinstance(memory, Span):
                data = context.make_array(memory)(context, builder, data).data
            return builder.bitcast(data, context.get_value_type(result))

        return result(memory), emit

    return span_of


# A contiguous array or a span, seen as single numbers, as vectors or as tiles.
scalars_of = _span_over(0)
vectors_of = _span_over(1)
tiles_of = _span_over(TILE)
# With a lane for each of four states, and not for each pattern: as vectors, or as matrices.
quads_of = _span_over(1, TILE)
matrices_of = _span_over(TILE, TILE)


@inlined
def set_all(array: Any, value: Any) -> None:
    entries = scalars_of(array)
    for i in range(array.size):
        entries[i] = value


@type_callable(operator.add)
def _type_skip(_: Any) -> Any:
    return lambda span, count: span if isinstance(span, Span) else None


@type_callable(operator.getitem)
def _type_load(_: Any) -> Any:
    return lambda span, index: span.item if isinstance(span, Span) else None


@type_callable(operator.setitem)
def _type_store(_: Any) -> Any:
    return lambda span, index, value: types.void if isinstance(span, Span) else None


@lower_builtin(operator.add, Span, types.Integer)
def _skip(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [context.cast(builder, args[1], signature.args[1], types.intp)])


def _row_pointers(builder: Any, pointer: Any, kind: Vectors) -> list[Any]:
    return [cgutils.gep_inbounds(builder, pointer, 0, row) for row in range(kind.rows)]


def _load_rows(builder: Any, pointer: Any, kind: Vectors) -> list[Any]:
    return [builder.load(row, align=4) for row in _row_pointers(builder, pointer, kind)]


@lower_builtin(operator.getitem, Span, types.Integer)
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer, kind = _skip(context, builder, signature, args), signature.args[0].item
    if not isinstance(kind, Vectors):
        return builder.load(pointer)
    return cgutils.pack_array(builder, _load_rows(builder, pointer, kind))


@lower_builtin(operator.setitem, Span, types.Integer, types.Any)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> None:
    pointer, kind = _skip(context, builder, signature, args), signature.args[0].item
    if not isinstance(kind, Vectors):
        builder.store(context.cast(builder, args[2], signature.args[2], kind), pointer)
        return
    for row, target in enumerate(_row_pointers(builder, pointer, kind)):
        builder.store(builder.extract_value(args[2], row), target, align=4)


@intrinsic
def filled(_: Any, span: Any, value: Any) -> Any:
    """An item of the span's type with one value everywhere."""
    kind = span.item

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row = splat(builder, kind.vector, context.cast(builder, args[1], value, kind.dtype))
        return cgutils.pack_array(builder, [row] * kind.rows)

    return kind(span, value), emit


@intrinsic
def lanes(_: Any, span: Any) -> Any:
    """How many site patterns one item of the span holds."""
    return types.intp(span), lambda *_: _INT64(span.item.lanes)


def _broadcast_each(builder: Any, kind: Vectors, pointer: Any, offsets: list[Any]) -> Any:
    scalars = [builder.load(builder.gep(pointer, [offset])) for offset in offsets]
    return cgutils.pack_array(builder, [splat(builder, kind.vector, x) for x in scalars])


@intrinsic
def broadcast_tile(_: Any, scalars: Any) -> Any:
    """Four consecutive numbers, one in every lane of each row."""
    kind = Vectors(scalars.item, TILE)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast_each(builder, kind, args[0], [_INT64(i) for i in range(TILE)])

    return kind(scalars), emit


@intrinsic
def broadcast_square(_: Any, corner: Any, row_stride: Any, column_stride: Any) -> Any:
    """A 4 x 4 part of a matrix, in every lane."""
    kind = Vectors(corner.item, TILE * TILE)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        offsets = [
            builder.add(builder.mul(args[1], _INT64(i)), builder.mul(args[2], _INT64(j)))
            for i in range(TILE)
            for j in range(TILE)
        ]
        return _broadcast_each(builder, kind, args[0], offsets)

    return kind(corner, types.intp, types.intp), emit


@intrinsic
def add_lane_sums(_: Any, corner: Any, row_stride: Any, square: Any) -> Any:
    """Sum a square over its lanes, and add it to a 4 x 4 part of a matrix."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        sums, width = cgutils.unpack_tuple(builder, args[2]), square.lanes
        # Each round halves the vectors, by adding neighbouring lanes and packing two into one.
        while len(sums) * width > TILE * TILE:
            sums = [
                builder.fadd(*(shuffle(builder, x, y, range(i, 2 * width, 2)) for i in (0, 1)))
                for x, y in zip(sums[::2], sums[1::2], strict=True)
            ]
        for i in range(TILE):
            index, start = divmod(TILE * i, width)
            row = shuffle(builder, sums[index], sums[index], range(start, start + TILE))
            target = builder.gep(args[0], [builder.mul(args[1], _INT64(i))])
            target = builder.bitcast(target, row.type.as_pointer())
            builder.store(builder.fadd(builder.load(target, align=4), row), target, align=4)

    return types.void(corner, types.intp, square), emit


def _permute_instruction(kind: Vectors) -> str | None:
    """The instruction, if this CPU has one, that reorders a vector by a vector of indices."""
    if VECTOR_BYTES == 64:
        return f"llvm.x86.avx512.permvar.{'df' if kind.dtype.bitwidth == 64 else 'sf'}.512"
    if kind.dtype.bitwidth == 32 and "+avx2" in TARGET[2].split(","):
        return "llvm.x86.avx2.permps"
    return None


@intrinsic
def pick(_: Any, table: Any, table_size: Any, codes: Any) -> Any:
    """An item whose lane i is lane ``codes[i]`` of the table, counting on through its items."""
    kind = table.item

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        instruction = _permute_instruction(kind)
        if instruction is None:
            rows = _pick_by_loads(builder, kind, args[0], args[2])
        else:
            rows = _pick_by_permutes(builder, kind, instruction, *args)
        return cgutils.pack_array(builder, rows)

    return kind(table, types.intp, codes), emit


def _pick_by_loads(builder: Any, kind: Vectors, table: Any, codes: Any) -> list[Any]:
    rows = [kind.vector(ir.Undefined)] * kind.rows
    for lane in range(kind.lanes):
        code = builder.zext(builder.load(builder.gep(codes, [_INT64(lane)])), _INT64)
        tile = builder.gep(table, [builder.udiv(code, _INT64(kind.lanes))])
        first = builder.bitcast(tile, kind.scalar.as_pointer())
        first = builder.gep(first, [builder.urem(code, _INT64(kind.lanes))])
        for i in range(kind.rows):
            value = builder.load(builder.gep(first, [_INT64(i * kind.lanes)]))
            rows[i] = builder.insert_element(rows[i], value, _INT32(lane))
    return rows


def _pick_by_permutes(
    builder: Any, kind: Vectors, instruction: str, table: Any, table_size: Any, codes: Any
) -> list[Any]:
    permute_type = ir.FunctionType(kind.vector, [kind.vector, kind.bits])
    permute = cgutils.get_or_insert_function(builder.module, permute_type, instruction)
    codes = builder.bitcast(codes, ir.VectorType(codes.type.pointee, kind.lanes).as_pointer())
    codes = builder.zext(builder.load(codes, align=1), kind.bits)

    def from_tile(index: Any) -> list[Any]:
        rows = _load_rows(builder, builder.gep(table, [index]), kind)
        return [builder.call(permute, [row, codes]) for row in rows]

    results = [cgutils.alloca_once_value(builder, row) for row in from_tile(_INT64(0))]
    with cgutils.for_range(builder, table_size, start=_INT64(1)) as loop:
        first_code = builder.trunc(builder.mul(loop.index, _INT64(kind.lanes)), kind.bits.element)
        reached = builder.icmp_signed(">=", codes, splat(builder, kind.bits, first_code))
        for result, row in zip(results, from_tile(loop.index), strict=True):
            builder.store(builder.select(reached, row, builder.load(result)), result)
    return [builder.load(result) for result in results]

"""Eight float64 lanes at a time, in portable vector IR.

LLVM maps these onto whatever the processor has. Nothing is fused or reordered, so the results
have the same bits everywhere. Arrays must be in C order; for one of one dimension, `row` is 0.
"""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model
from numba.np.arrayobj import populate_array

from manyarms.kernels.compiler import inner
from manyarms.protocols import Floats

LANES = 8
_CACHE_LINE = 64
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.extending.intrinsic
lanes_type = type("Lanes", (types.Type,), {})(name="manyarms.Lanes")
register_model(type(lanes_type))(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES)
)


def padded(length: int, step: int = LANES) -> int:
    """`length` rounded up to a multiple of `step`."""
    return -(-length // step) * step


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + _CACHE_LINE, np.uint8)
    offset = -ctypes.addressof(ctypes.c_char.from_buffer(buffer.data)) % _CACHE_LINE
    return np.ndarray(shape, dtype, buffer, offset)


def address(context: Any, builder: Any, kind: Any, array: Any, row: Any, column: Any) -> Any:
    """The pointer to `array[row, column]`, and the length of a row."""
    if kind.layout != "C":
        raise numba.TypingError("vector code needs arrays in C order")
    struct = context.make_array(kind)(context, builder, array)
    width = builder.extract_value(struct.shape, kind.ndim - 1)
    return builder.gep(struct.data, [builder.add(builder.mul(row, width), column)]), width


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's own functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def shuffle(builder: Any, vector: Any, places: Any) -> Any:
    """The vector's lanes at `places`."""
    chosen = list(places)
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, len(chosen))(chosen))


def joined(builder: Any, parts: list[Any]) -> Any:
    """Vectors end to end. Their count is a power of two."""
    while len(parts) > 1:
        count = 2 * parts[0].type.count
        places = ir.VectorType(INT32, count)(list(range(count)))
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [builder.shuffle_vector(*pair, places) for pair in pairs]
    return parts[0]


def broadcast(builder: Any, value: Any, count: int) -> Any:
    """`count` lanes that all hold `value`."""
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, INT32(0))
    return shuffle(builder, single, [0] * count)


def _below(builder: Any, count: Any) -> Any:
    """Whether each lane is among the first `count`."""
    places = ir.VectorType(INT32, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", places, broadcast(builder, builder.trunc(count, INT32), LANES))


def _widen(builder: Any, vector: Any) -> Any:
    return vector if vector.type == _DOUBLES else builder.fpext(vector, _DOUBLES)


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column : column + 8]`, of float32 or float64."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer, _ = address(context, builder, array, *arguments)
        vector = ir.VectorType(context.get_data_type(array.dtype), LANES)
        return _widen(builder, builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1))

    return lanes_type(array, types.intp, types.intp), generate


@intrinsic
def load_tail(_: Any, array: Any, row: Any, column: Any) -> Any:
    """As `load`, with zeros past the end of the row."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer, width = address(context, builder, array, *arguments)
        inside = _below(builder, builder.sub(width, arguments[2]))
        vector = ir.VectorType(context.get_data_type(array.dtype), LANES)
        name = f"llvm.masked.load.v8f{array.dtype.bitwidth}.p0"
        pointer = builder.bitcast(pointer, vector.as_pointer())
        return _widen(builder, call(builder, name, vector, pointer, INT32(1), inside, vector(None)))

    return lanes_type(array, types.intp, types.intp), generate


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Write to `array[row, column : column + 8]`. An integer array takes the nearest integers."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pointer, _ = address(context, builder, array, *arguments[:3])
        value, vector = arguments[3], ir.VectorType(context.get_data_type(array.dtype), LANES)
        if isinstance(array.dtype, types.Integer):
            nearest = call(builder, "llvm.rint.v8f64", _DOUBLES, value)
            value = builder.trunc(builder.fptosi(nearest, ir.VectorType(INT32, LANES)), vector)
        elif vector != _DOUBLES:
            value = builder.fptrunc(value, vector)
        builder.store(value, builder.bitcast(pointer, vector.as_pointer()), align=1)

    return types.void(array, types.intp, types.intp, lanes_type), generate


@intrinsic
def first_lanes(_: Any, lanes: Any, count: Any) -> Any:
    """The first `count` lanes, and then NaN."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(
            _below(builder, arguments[1]), arguments[0], _DOUBLES([math.nan] * LANES)
        )

    return lanes_type(lanes_type, types.intp), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Eight copies of a number."""
    return lanes_type(types.float64), lambda _, builder, __, given: broadcast(
        builder, given[0], LANES
    )


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", second, first), second, first)


def _smaller(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", second, first), second, first)


def _lane_by_lane(operation: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def typer(_: Any, first: Any, second: Any) -> Any:
        return lanes_type(lanes_type, lanes_type), lambda _, builder, __, given: operation(
            builder, *given
        )

    return intrinsic(typer)


def _across_lanes(operation: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        vector = arguments[0]
        for half in (4, 2, 1):
            low, high = range(half), range(half, 2 * half)
            vector = operation(
                builder, shuffle(builder, vector, low), shuffle(builder, vector, high)
            )
        return builder.extract_element(vector, INT32(0))

    def typer(_: Any, lanes: Any) -> Any:
        return types.float64(lanes_type), generate

    return intrinsic(typer)


plus = _lane_by_lane(ir.IRBuilder.fadd)
minus = _lane_by_lane(ir.IRBuilder.fsub)
times = _lane_by_lane(ir.IRBuilder.fmul)
over = _lane_by_lane(ir.IRBuilder.fdiv)
larger = _lane_by_lane(_larger)
smaller = _lane_by_lane(_smaller)
total = _across_lanes(ir.IRBuilder.fadd)
largest = _across_lanes(_larger)


def _of_each_lane(name: str) -> Callable[..., Any]:
    def typer(_: Any, lanes: Any) -> Any:
        return lanes_type(lanes_type), lambda _, builder, __, given: call(
            builder, name, _DOUBLES, *given
        )

    return intrinsic(typer)


magnitude = _of_each_lane("llvm.fabs.v8f64")
nearest = _of_each_lane("llvm.rint.v8f64")


@intrinsic
def on_stack(_: Any, rows: Any, columns: Any, dtype: Any) -> Any:
    """An unfilled array that lives until the calling kernel returns. Keep it out of loops."""
    kind = types.Array(dtype.instance_type, 2, "C")

    def generate(context: Any, builder: Any, _: Any, shape: Any) -> Any:
        element = context.get_data_type(kind.dtype)
        data = builder.alloca(element, size=builder.mul(shape[0], shape[1]))
        data.align = _CACHE_LINE
        size = INT64(context.get_abi_sizeof(element))
        array = context.make_array(kind)(context, builder)
        strides = [builder.mul(shape[1], size), size]
        populate_array(array, data, list(shape[:2]), strides, size, meminfo=None)
        return array._getvalue()

    return kind(types.intp, types.intp, dtype), generate


@inner
def dot(first: Floats, first_row: int, second: Floats, second_row: int) -> float:
    """The float64 dot product of two rows, as long as the first, summed in one fixed order.

    This defines a linear score: every search returns its argmax.
    """
    length = first.shape[-1]
    whole = length - length % LANES
    lanes = splat(0.0)
    for column in range(0, whole, LANES):
        lanes = plus(lanes, times(load(first, first_row, column), load(second, second_row, column)))
    if whole < length:
        tail = times(load_tail(first, first_row, whole), load_tail(second, second_row, whole))
        lanes = plus(lanes, tail)
    result: float = total(lanes)
    return result

"""The vector type's arithmetic and memory operations against NumPy, in 32 and 64 bits."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from numpyro_phylo.compiled import memory, vectors
from numpyro_phylo.compiled.memory import scalars_of, tiles_of, vectors_of

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def lanes(dtype):
    return vectors.VECTOR_BYTES // np.dtype(dtype).itemsize


def whole_numbers(dtype, *shape):
    """Arithmetic on these is exact."""
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


def applied(function, values, dtype):
    @numba.njit
    def run(array):
        span = vectors_of(array)
        for i in range(len(array)):
            span[i] = function(span[i])

    padded = np.resize(np.asarray(values, dtype), (len(values) // lanes(dtype) + 1, lanes(dtype)))
    run(padded)
    return padded.ravel()[: len(values)]


def positive_numbers(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    anywhere = 2.0 ** rng.uniform(info.minexp, info.maxexp - 1, 5000)
    edges = np.multiply.outer([0.5, np.sqrt(0.5), 1, np.sqrt(2)], 1 + np.arange(-9, 10) * info.eps)
    return np.r_[anywhere, rng.uniform(0.5, 2, 5000), edges.ravel(), info.tiny, info.max].astype(
        dtype
    )


def test_log(dtype):
    values = positive_numbers(dtype)
    *found, of_zero = applied(vectors.log, [*values, 0], dtype)
    assert_allclose(found, np.log(values.astype(float)), rtol=3 * np.finfo(dtype).eps)
    assert -np.inf < of_zero < min(found)


def test_exponent(dtype):
    values, bias = positive_numbers(dtype), np.finfo(dtype).maxexp - 1
    found = applied(vectors.exponent, [*values, 0], dtype)
    assert_array_equal(found, [*np.frexp(values)[1] - 1, -bias])


def test_power_of_two(dtype):
    bias = np.finfo(dtype).maxexp - 1
    powers = np.arange(-bias, bias + 1)
    assert_array_equal(applied(vectors.power_of_two, powers, dtype), [0, *2.0 ** powers[1:]])


@numba.njit
def arithmetic(inputs, outputs):
    x, y, row, out = (
        tiles_of(inputs)[0],
        tiles_of(inputs)[1],
        vectors_of(inputs)[1],
        tiles_of(outputs),
    )
    out[0] = (x + y) * row - 2.0
    out[1] = (3.0 - row * x) / memory.filled(out, 4)
    out[2] = vectors.maximum(x, y)
    out[3] = vectors.minimum(x, 1.0)
    out[4] = vectors.if_positive(row, x, y)
    out[5] = x
    out[5] *= vectors.sum_rows(y)
    return vectors.sum_lanes(row), memory.lanes(out)


def test_arithmetic_broadcasts(dtype):
    x, y = inputs = whole_numbers(dtype, 2, 4, lanes(dtype))
    row, outputs = x[1], np.zeros((6, *x.shape), dtype)
    assert arithmetic(inputs, outputs) == (row.sum(), lanes(dtype))
    expected = [(x + y) * row - 2, (3 - row * x) / 4, np.maximum(x, y), np.minimum(x, 1)]
    assert_array_equal(outputs, [*expected, np.where(row > 0, x, y), x * y.sum(axis=0)])


@numba.njit
def products(matrix, inputs, outputs):
    corner, tiles, out = scalars_of(matrix) + 9, tiles_of(inputs), tiles_of(outputs)
    out[0] = memory.broadcast_square(corner, 7, 1) @ tiles[0]
    out[1] = memory.broadcast_square(corner, 1, 7) @ tiles[0]
    out[2] = memory.broadcast_tile(corner)
    memory.add_lane_sums(corner, 7, vectors.outer(tiles[0], tiles[1]))


def test_matrices(dtype):
    x, y = inputs = whole_numbers(dtype, 2, 4, lanes(dtype))
    matrix, outputs = whole_numbers(dtype, 6, 7), np.zeros((3, *x.shape), dtype)
    expected = matrix.copy()
    square = expected[1:5, 2:6]
    products(matrix, inputs, outputs)
    assert_array_equal(outputs, [square @ x, square.T @ x, 0 * x + square[0, :, None]])
    square += x @ y.T
    assert_array_equal(matrix, expected)


@numba.njit
def look_up(table, codes, out):
    for i in range(len(codes)):
        tiles_of(out)[i] = memory.pick(tiles_of(table), len(table), scalars_of(codes[i]))


@pytest.mark.parametrize(("code_type", "num_codes"), [(np.uint8, 256), (np.uint16, 320)])
def test_pick(dtype, code_type, num_codes):
    table = np.arange(4 * num_codes, dtype=dtype).reshape(-1, 4, lanes(dtype))
    codes = np.random.default_rng(0).permutation(num_codes).reshape(-1, lanes(dtype))
    out = np.zeros_like(table)
    look_up(table, codes.astype(code_type), out)
    assert_array_equal(out, np.hstack(table)[:, codes].swapaxes(0, 1))

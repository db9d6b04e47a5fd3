import ctypes
import re
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from numpyro_phylo.compiled import ffi
from numpyro_phylo.compiled.language import by_reference, compiled

HEADER = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
HEADER = re.sub(r"//.*", "", HEADER)


def c_type(name):
    """Lay out a type of the header by C's rules, which ctypes knows."""
    if "*" in name:
        return ctypes.c_void_p
    if builtin := getattr(ctypes, f"c_{name}", getattr(ctypes, f"c_{name[:-2]}", None)):
        return builtin
    if re.search(rf"typedef enum \{{[^}}]*\}} {name};", HEADER):
        return ctypes.c_int
    if body := re.search(rf"struct {name} \{{([^}}]*)\}}", HEADER):
        members = [member.strip().rsplit(maxsplit=1) for member in body[1].split(";")[:-1]]
        fields = [(field, c_type(kind)) for kind, field in members]
        return type(name, (ctypes.Structure,), {"_fields_": fields})
    return c_type(re.search(rf"typedef (\w+) {name};", HEADER)[1])


def locate(path):
    name, *fields = path.split(".")
    kind, offset = c_type(name), 0
    for field in fields:
        offset += getattr(kind, field).offset
        kind = dict(kind._fields_)[field]
    return offset, ctypes.sizeof(kind)


@pytest.mark.parametrize("path", ffi.OFFSETS)
def test_offsets_and_widths_match_the_header(path):
    width = 4 if path.endswith(("type", "or_version", "traits")) else 8
    assert locate(path) == (ffi.OFFSETS[path], width)


def test_constants_match_the_header():
    last = re.search(r"STRUCT_TRAITS\(XLA_FFI_Api_Version, (\w+)\)", HEADER)[1]
    assert {
        "XLA_FFI_Extension_Metadata": int(re.search(r"_Extension_Metadata = (\d+)", HEADER)[1]),
        "XLA_FFI_Api_Version_STRUCT_SIZE": sum(locate(f"XLA_FFI_Api_Version.{last}")),
    } == ffi.CONSTANTS


class Inputs(NamedTuple):
    cube: Any
    factor: Any
    keep: Any


class Total(NamedTuple):
    value: Any


@compiled
def accumulate(total, amount):
    total.value += amount


@compiled
def kernel(inputs, shift, sums, shape):
    for i in range(len(sums)):
        total = by_reference(Total(0.0))
        for j in range(inputs.cube.shape[1]):
            for k in range(inputs.cube.shape[2]):
                accumulate(total, inputs.cube[i, j, k] * inputs.keep[k])
        sums[i] = inputs.factor * total.value + shift
    for axis in range(3):
        shape[axis] = inputs.cube.shape[axis]


def test_tuples_scalars_and_arrays_reach_a_kernel_under_jit_and_vmap():
    cubes = np.arange(48, dtype=np.float32).reshape(2, 2, 3, 4)
    keep = np.array([True, False, True, True])

    def run(cube):
        outputs = jax.ShapeDtypeStruct((2,), float), jax.ShapeDtypeStruct((3,), np.int16)
        return ffi.call(kernel, (Inputs(cube, np.int8(-3), keep), 0.5), outputs)

    sums, shapes = jax.jit(jax.vmap(run))(cubes)
    assert_array_equal(sums, -3 * (cubes * keep).sum(axis=(2, 3)) + 0.5)
    assert_array_equal(shapes, [[2, 3, 4]] * 2)
    assert_array_equal(run(cubes[1])[0], sums[1])

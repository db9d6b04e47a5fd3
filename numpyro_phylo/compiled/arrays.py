"""Doing work on constants at once, in NumPy, so that it is neither compiled nor repeated."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_concrete(*values: Any) -> bool:
    """Whether every array in these pytrees is known now, and not being traced."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def namespace(*values: Any) -> Any:
    """NumPy for known values, and `jax.numpy` for traced ones."""
    return np if is_concrete(*values) else jnp


def as_floats(value: Any) -> Any:
    return namespace(value).asarray(value, dtype=float)


class Unread(jax.ShapeDtypeStruct):
    """A kernel's scratch memory, where it is too large to copy to a GPU."""


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    """Memory for a kernel."""
    return jax.ShapeDtypeStruct(shape, np.float64)


def pad_to_multiple(array: Any, multiples: tuple[int, ...]) -> Any:
    """Append zeros until the trailing axes are multiples of the given sizes."""
    multiples = (1,) * (array.ndim - len(multiples)) + multiples
    padding = [(0, -size % step) for size, step in zip(array.shape, multiples, strict=True)]
    return namespace(array).pad(array, padding) if np.any(padding) else array


def bin_sums(bins: Any, weights: Any, num_bins: int) -> Any:
    if is_concrete(bins, weights):
        return np.bincount(bins, weights, num_bins)
    return jnp.bincount(bins, weights, length=num_bins)


def require_x64() -> None:
    if not jax.config.read("jax_enable_x64"):
        raise RuntimeError(
            "Phylogenetic likelihoods need 64-bit floats. "
            "Call numpyro.enable_x64() at the start of your program."
        )

"""Random numbers from a kernel. XLA would compile its generator again in each formula."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random

from numpyro_phylo.compiled import ffi
from numpyro_phylo.compiled.arrays import floats
from numpyro_phylo.compiled.language import by_reference, compiled
from numpyro_phylo.compiled.random import Generator, below, normal


def keys_and_normals(
    rng_key: Array, num_keys: int, num_normals: int = 0, stream: Any = 0
) -> tuple[Array, Array]:
    """The keys are for a generator that compiles in half the time of JAX's default."""
    outputs = jax.ShapeDtypeStruct((num_keys, 2), np.uint32), floats(num_normals)
    inputs = random.key_data(rng_key), jnp.asarray(stream, int)
    words, normals = ffi.call(_fill, inputs, outputs)
    return random.wrap_key_data(words, impl="philox4x32"), normals


@compiled
def _fill(key: Any, stream: int, words: Any, normals: Any) -> None:
    rng = by_reference(Generator(np.uint64(stream)))
    for word in key:
        rng.state = np.uint64(below(rng, 2**52)) ^ np.uint64(word)
    rng.state = np.uint64(below(rng, 2**52))
    for i in range(len(words)):
        words[i, 0], words[i, 1] = below(rng, 2**32), below(rng, 2**32)
    for i in range(len(normals)):
        normals[i] = normal(rng)

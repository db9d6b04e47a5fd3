"""Many trees of one size and known topologies, each with its own alignment."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from numpyro_phylo.compiled.arrays import pad_to_multiple
from numpyro_phylo.data.patterns import SitePatterns
from numpyro_phylo.pruning import compiled_backend
from numpyro_phylo.pruning.by_site import Data
from numpyro_phylo.pruning.likelihood import is_sparse
from numpyro_phylo.pruning.process import Process


def stacked(parents: np.ndarray, alignments: Sequence[SitePatterns]) -> Data:
    """Patterns of no weight make all as long, so that one compiled loop serves them."""
    size = max(each.codes.shape[1] for each in alignments)
    allowed = max((each.trimmed().allowed for each in alignments), key=len)
    data, sparse = [], is_sparse(alignments[0], None)
    for parent, each in zip(parents, alignments, strict=True):
        padded = each._replace(codes=pad_to_multiple(each.codes, (size,)), allowed=allowed)
        data.append(Data.of(parent, padded, sparse))
    return jax.tree.map(lambda *arrays: np.stack(arrays), *data)


@jax.jit
def log_likelihood(process: Process, data: Data) -> Array:
    """Of all the trees. The transition matrices have a first axis for them."""

    def of_tree(inputs: tuple[Array, Data]) -> Array:
        return _of_tree(process._replace(transition=inputs[0]), inputs[1])

    return lax.map(of_tree, (process.transition, data)).sum()


def _run(process: Process, data: Data, with_gradient: bool) -> tuple[Array, Process]:
    values, gradient = compiled_backend.run(process, data, with_gradient, 0, 1)
    return data.weights @ jnp.where(data.weights > 0, values, 0.0), gradient


@jax.custom_vjp
def _of_tree(process: Process, data: Data) -> Array:
    return _run(process, data, False)[0]


def _backward(gradient: Process, cotangent: Array) -> Any:
    return jax.tree.map(lambda x: cotangent * x, gradient), None


_of_tree.defvjp(lambda process, data: _run(process, data, True), _backward)

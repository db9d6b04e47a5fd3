"""The matrix above each join, for kernels whose state has a `process`, `gradient` and `scratch`.

The root is one more branch, whose matrix has the frequencies for its first row. The extra nodes of
a polytomy have the identity.
"""

from typing import Any

from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.compiled.memory import scalars_of, set_all
from numpyro_phylo.pruning.process import Process

_IDENTITY, _ROOT, _ROOT_GRADIENT, _UNWANTED, NUM_SPECIAL = range(5)


@compiled
def begin(process: Process, gradient: Process, special: Any) -> None:
    set_all(gradient.transition, 0.0)
    set_all(gradient.freqs, 0.0)
    set_all(gradient.category_weights, 0.0)
    set_all(special, 0.0)
    for i in range(len(process.freqs)):
        special[_IDENTITY, i, i] = 1.0
        special[_ROOT, 0, i] = process.freqs[i]


@compiled
def finish(gradient: Process, special: Any) -> None:
    for i in range(len(gradient.freqs)):
        gradient.freqs[i] = special[_ROOT_GRADIENT, 0, i]


@inlined
def matrix_of(state: Any, node: int, category: int) -> Any:
    return _find(state.process.transition, state.scratch.matrices, node, category, _ROOT, _IDENTITY)


@inlined
def gradient_of(state: Any, node: int, category: int) -> Any:
    special = state.scratch.matrices
    return _find(state.gradient.transition, special, node, category, _ROOT_GRADIENT, _UNWANTED)


@inlined
def _find(by_branch: Any, special: Any, node: int, category: int, root: int, extra: int) -> Any:
    if node < len(by_branch):
        return scalars_of(by_branch[node, category])
    return scalars_of(special[root if node == len(by_branch) else extra])

"""From a kernel that scores site patterns to a differentiable function that scores sites."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from numpyro_phylo.compiled.arrays import bin_sums, namespace, pad_to_multiple
from numpyro_phylo.compiled.derivatives import Function, with_fast_gradient
from numpyro_phylo.data.patterns import SitePatterns
from numpyro_phylo.pruning.blocks import indicator_block, lanes_for

#: Work is shared out in *words* of so many patterns.
WORD = 64


class Data(NamedTuple):
    structure: Any  # A tree's parent array, or a DAG's wiring.
    codes: Any  # (taxa, patterns)
    indicators: Any  # A block with one lane for each code.
    weights: Any  # (patterns,): what each log likelihood is multiplied by in the gradient
    changes: Any = None  # (taxa, words), for the sparse form: a bit where a code is not the last.

    @classmethod
    def of(cls, structure: Any, patterns: SitePatterns, is_sparse: bool = False) -> Data:
        codes = pad_to_multiple(patterns.codes, (WORD if is_sparse else lanes_for(float),))
        sites, changes = patterns.pattern_of_site, None
        counts = bin_sums(sites, np.ones(len(sites)), codes.shape[1])
        if is_sparse:
            xp = namespace(codes)
            bits = xp.packbits(codes != xp.roll(codes, 1, axis=1), axis=1, bitorder="little")
            changes = bits.ravel().view(np.int64).reshape(len(codes), -1)
        return cls(structure, codes, indicator_block(patterns.allowed, float), counts, changes)


_Inputs = tuple[Data, SitePatterns]


def by_site(
    run: Callable[[Any, Data, bool], tuple[Array, Any]], plain: Function, is_sparse: bool = False
) -> Function:
    """A function of ``(params, (structure, patterns))``, like `plain`, which is in JAX alone.

    ``run(params, data, with_gradient)`` gives each pattern's log likelihood and, if asked, the
    gradient of their weighted sum.
    """

    def evaluate(params: Any, inputs: _Inputs, with_gradient: bool) -> tuple[Array, Any]:
        values, gradient = run(params, inputs[0], with_gradient)
        of_sites = values.at[inputs[1].pattern_of_site]
        return of_sites.get(mode="promise_in_bounds", wrap_negative_indices=False), gradient

    # Under a plain vmap, both arms of the condition would run.
    @jax.custom_batching.sequential_vmap
    def pullback(params: Any, inputs: _Inputs, of_sum: Any, cotangent: Array) -> Any:
        """Sites nearly always count equally, and then the forward pass has found the gradient."""
        data, patterns = inputs

        def reuse() -> Any:
            return jax.tree.map(lambda gradient: cotangent[0] * gradient, of_sum)

        def run_again() -> Any:
            weights = bin_sums(patterns.pattern_of_site, cotangent, len(data.weights))
            return run(params, data._replace(weights=weights), True)[1]

        return lax.cond((cotangent == cotangent[0]).all(), reuse, run_again)

    function = with_fast_gradient(
        lambda params, inputs: plain(params, (inputs[0].structure, inputs[1])),
        lambda params, inputs: evaluate(params, inputs, False)[0],
        lambda params, inputs: evaluate(params, inputs, True),
        pullback,
    )

    def site_log_likelihoods(params: Any, data: tuple[Any, SitePatterns]) -> Array:
        packed = Data.of(*data, is_sparse)
        return function(params, (packed, data[1]._replace(codes=packed.codes)))

    return site_log_likelihoods

"""Many short chains of any length, for one compilation."""

from typing import Any

import jax
import numpy as np
from jax import Array, lax

from numpyro_phylo.mcmc.state import TreeNUTSState
from numpyro_phylo.mcmc.tree_nuts import TreeNUTS
from numpyro_phylo.target.model import Model, Values

_BATCH = 100


class Chains:
    """Runs of a kernel. *Settings* are leading arguments of its model, which may differ by run."""

    def __init__(self, kernel: TreeNUTS, args: Any, kwargs: Values, num_warmup: int) -> None:
        self._kernel, self._args, self._kwargs = kernel, args, kwargs
        self._num_warmup = -(-num_warmup // _BATCH) * _BATCH
        self._init_compiled, self._batch = jax.jit(self._init), jax.jit(self._run_batch)

    def start(self, rng_key: Array, *settings: Any) -> TreeNUTSState:
        """A new chain, after its warm-up."""
        state = (self._init_compiled if settings else self._init)(rng_key, *settings)
        return self.run(state, self._num_warmup, *settings)[0]

    def run(self, state: TreeNUTSState, num_draws: int, *settings: Any) -> tuple[Any, Values]:
        """The last state, and at least so many draws of every latent site."""
        batches = []
        for _ in range(0, num_draws, _BATCH):
            state, draws = self._batch(state, *settings)
            batches.append(jax.device_get(draws))
        return state, joined(*batches)

    def _init(self, rng_key: Array, *settings: Any) -> TreeNUTSState:
        args = *settings, *self._args
        state = self._kernel.init(rng_key, self._num_warmup, None, args, self._kwargs)
        # Weak types would change in the first batch, and the second would be compiled again.
        return jax.tree.map(_strongly_typed, state)

    def _run_batch(self, state: TreeNUTSState, *settings: Any) -> tuple[TreeNUTSState, Values]:
        args = *settings, *self._args
        model = Model(self._kernel.model, args, self._kwargs)

        def step(state: TreeNUTSState, _: None) -> tuple[TreeNUTSState, Values]:
            state = self._kernel.sample(state, args, self._kwargs)
            return state, model.constrain(state.hmc.z, state.context)

        return lax.scan(step, state, length=_BATCH)


def _strongly_typed(x: Any) -> Any:
    return x.astype(x.dtype) if getattr(x, "weak_type", False) else x


def joined(*batches: Values) -> Values:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *batches)


def count(draws: Values) -> int:
    return len(jax.tree.leaves(draws)[0])


def taken(draws: Any, index: Any) -> Any:
    return jax.tree.map(lambda array: array[index], draws)

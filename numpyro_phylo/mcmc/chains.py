"""Many chains of any length, for one compilation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from numpyro_phylo.mcmc.state import TreeNUTSState
from numpyro_phylo.mcmc.tree_nuts import TreeNUTS
from numpyro_phylo.target.model import Model, Values

#: The most iterations in one compiled call.
BATCH = 100


def _latent_sites(model: Model, state: TreeNUTSState) -> Values:
    return model.constrain(state.hmc.z, state.context)


class Chains:
    """Runs of a kernel. *Settings* are leading arguments of its model, which may differ by run.

    :param record: gives what is kept of each iteration, by default every latent site.
    """

    def __init__(
        self,
        kernel: TreeNUTS,
        args: Any,
        kwargs: Values,
        num_warmup: int,
        record: Callable[[Model, TreeNUTSState], Any] = _latent_sites,
    ) -> None:
        self._kernel, self._args, self._kwargs = kernel, args, kwargs
        self._num_warmup, self._record = num_warmup, record
        self._init_compiled = jax.jit(self.init)
        self._batch: Any = jax.jit(self._run_batch)

    def init(self, rng_key: Array, *settings: Any) -> TreeNUTSState:
        """A new chain, before its warm-up."""
        args = *settings, *self._args
        state = self._kernel.init(rng_key, self._num_warmup, None, args, self._kwargs)
        # Weak types would change in the first batch, and the second would be compiled again.
        return jax.tree.map(_strongly_typed, state)

    def start(self, rng_key: Array, *settings: Any) -> TreeNUTSState:
        """A new chain, after its warm-up."""
        state = (self._init_compiled if settings else self.init)(rng_key, *settings)
        return self.warmed_up(state, *settings)

    def warmed_up(self, state: TreeNUTSState, *settings: Any) -> TreeNUTSState:
        for done in range(0, self._num_warmup, BATCH):
            state, _ = self.advance(state, min(self._num_warmup - done, BATCH), *settings)
        return state

    def run(self, state: TreeNUTSState, num_draws: int, *settings: Any) -> tuple[Any, Values]:
        """The last state, and at least so many draws."""
        batches = []
        for _ in range(0, num_draws, BATCH):
            state, draws = self.advance(state, BATCH, *settings)
            batches.append(draws)
        return state, joined(*batches)

    def compile(self, like: TreeNUTSState) -> None:
        """Let threads call `advance`. NumPyro's handlers and JAX's settings are not safe there."""
        if hasattr(self._batch, "lower"):
            self._batch = self._batch.lower(like, np.int32(0)).compile()

    def advance(self, state: TreeNUTSState, size: int, *settings: Any) -> tuple[Any, Any]:
        """One batch of so many iterations. How a chain is cut into batches changes no draw."""
        state, records = self._batch(state, np.int32(size), *settings)
        return state, taken(jax.device_get(records), slice(size))

    def _run_batch(self, state: TreeNUTSState, size: Array, *settings: Any) -> tuple[Any, Any]:
        args = *settings, *self._args
        model = Model(self._kernel.model, args, self._kwargs)
        record = jax.jit(lambda state: self._record(model, state))

        def step(i: Array, carry: tuple[TreeNUTSState, Any]) -> tuple[TreeNUTSState, Any]:
            state = self._kernel.sample(carry[0], args, self._kwargs)
            return state, jax.tree.map(lambda rows, x: rows.at[i].set(x), carry[1], record(state))

        one = record.eval_shape(state)
        rows = jax.tree.map(lambda x: jnp.zeros((BATCH, *x.shape), x.dtype), one)
        return lax.fori_loop(np.int32(0), size, step, (state, rows))


def _strongly_typed(x: Any) -> Any:
    return x.astype(x.dtype) if getattr(x, "weak_type", False) else x


def joined(*batches: Any) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *batches)


def count(draws: Any) -> int:
    return len(jax.tree.leaves(draws)[0])


def taken(draws: Any, index: Any) -> Any:
    return jax.tree.map(lambda array: array[index], draws)

"""Running chains side by side on one JAX device."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp


def num_cores() -> int:
    """Those that this process may use, which on a cluster are not all that the machine has."""
    return os.process_cpu_count() or 1


def all_cores(run_chain: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A `chain_method` for `MCMC` that compiles once, and runs each chain in a thread.

    It needs no XLA flags, and draws what ``"sequential"`` would. NumPyro shows no progress bar.
    """

    def run_chains(arguments: Any) -> Any:
        num_chains = len(jax.tree.leaves(arguments)[0])
        chains = [jax.tree.map(lambda x, i=i: x[i], arguments) for i in range(num_chains)]
        # Traced here, since NumPyro's handlers are not safe in threads.
        compiled = jax.jit(run_chain).lower(chains[0]).compile()
        pool = ThreadPoolExecutor(num_cores())
        try:
            results = list(pool.map(lambda chain: jax.block_until_ready(compiled(chain)), chains))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *results)

    return run_chains

"""Running chains side by side, on threads or on devices."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh

from numpyro_phylo.compiled.hardware import num_cores, on_every_device, with_axis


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


def over_mesh(mesh: Mesh) -> Callable[[Callable[[Any], Any]], Callable[[Any], Any]]:
    """A `chain_method` for `MCMC` that shares the chains along the mesh's axis "chains".

    The devices may belong to several `jax.distributed` processes. Each runs the same program, and
    each ends with all the draws.
    """
    mesh = with_axis(mesh, "chains")
    size = mesh.shape["chains"]

    def method(run_chain: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def on_device(arguments: Any) -> Any:
            index = lax.axis_index("chains")
            own = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:])[index], arguments)
            return lax.all_gather(lax.map(run_chain, own), "chains", tiled=True)

        def run_chains(arguments: Any) -> Any:
            if (num_chains := len(jax.tree.leaves(arguments)[0])) % size:
                raise ValueError(
                    f"{num_chains} chains cannot be shared equally among the {size} devices along "
                    "the mesh's axis 'chains'."
                )
            results = jax.jit(on_every_device(on_device, mesh))(arguments)
            return jax.tree.map(lambda x: x.addressable_data(0), results)

        return run_chains

    return method

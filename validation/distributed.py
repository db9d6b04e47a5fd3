"""Two `jax.distributed` processes on loopback give what one process does.

    python -m validation.distributed

They share the sites of a likelihood and of TreeNUTS, and then TreeNUTS's chains.
"""

import pickle
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import random
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC

import numpyro_phylo as phylo
from benchmarks.outbreak_data import FREQS, evolved, radiation

SIZES = {"num_warmup": 300, "num_samples": 1500, "num_chains": 2}


def results(is_shared):
    truth = radiation(rng := np.random.default_rng(0), 12)
    alignment, rates = evolved(rng, truth, 600), phylo.GammaRates(0.5, 4)

    def mesh(axis):
        return jax.make_mesh((jax.device_count(),), (axis,)) if is_shared else None

    def sites(tree, kappa, mesh):
        return phylo.PhyloCTMC(tree, phylo.HKY(kappa, FREQS), 600, rates, mesh=mesh)

    def model(mesh):
        tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa))
        kappa = numpyro.sample("kappa", dist.LogNormal(1.0, 1.25))
        numpyro.sample("alignment", sites(tree, kappa, mesh), obs=alignment)

    def total(lengths, kappa):
        tree = phylo.Tree(truth.parent, lengths, truth.taxa)
        return sites(tree, kappa, mesh("sites")).log_prob(alignment).sum()

    def posterior(of_sites, method):
        kernel = phylo.TreeNUTS(lambda: model(of_sites))
        mcmc = MCMC(kernel, **SIZES, chain_method=method, progress_bar=False)
        mcmc.run(random.key(0))
        draws = jax.device_get(mcmc.get_samples(group_by_chain=True))
        numbers = {name: draws[name] for name in ("kappa", "tree_length")}
        return numbers, phylo.split_frequencies(draws["tree"])

    both = jax.jit(jax.value_and_grad(total, (0, 1)))(truth.branch_lengths, 4.0)
    return {
        "likelihood": np.hstack(jax.tree.leaves(jax.device_get(both))),
        "sites": posterior(mesh("sites"), "sequential") if is_shared else None,
        "chains": posterior(None, phylo.over_mesh(mesh("chains")) if is_shared else "sequential"),
    }


def compare(shared, alone):
    error = abs(shared["likelihood"] / alone["likelihood"] - 1).max()
    print(f"Value and gradient: largest relative difference {error:.1e}")
    passes, (expected, expected_splits) = error < 1e-10, alone["chains"]
    for axis in "sites", "chains":
        draws, splits = shared[axis]
        z = max(
            abs(x.mean() - expected[name].mean()) / np.sqrt(2 * x.var() / effective_sample_size(x))
            for name, x in draws.items()
        )
        gap = max(abs(splits.get(x, 0) - p) for x, p in expected_splits.items())
        print(f"Sharing {axis}: largest z {z:.2f}, largest difference in a split {gap:.3f}")
        passes &= z < 4 and gap < 0.06
    return passes


def main():
    numpyro.enable_x64()
    if len(sys.argv) > 1:
        address, process, path = sys.argv[1:]
        jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
        Path(path).write_bytes(pickle.dumps(results(is_shared=True)))
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(i)) for i in range(2)]
        command = sys.executable, "-m", "validation.distributed", address
        workers = [subprocess.Popen([*command, path.name, path]) for path in paths]
        if sum(abs(worker.wait()) for worker in workers):
            sys.exit(1)
        alone = results(is_shared=False)
        sys.exit(sum(not compare(pickle.loads(path.read_bytes()), alone) for path in paths) > 0)


if __name__ == "__main__":
    main()

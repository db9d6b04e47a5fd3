"""One timed TreeNUTS run, as `benchmarks.race` starts it.

The kernel runs in compiled loops of some iterations each, as under `MCMC`, until the time is up.
"""

import resource
import sys
import time
from pathlib import Path

import jax
import numpy as np
import numpyro

import numpyro_phylo as phylo
from benchmarks.cases import CASES
from numpyro_phylo import GuidedRegraft, Jump, PathHMC, Regraft, Walker

NUM_WARMUP = 1000
VARIANTS = {
    "default": {},
    "walker": {"moves": [Walker()]},
    "no-jumps": {"moves": [Walker(), Regraft()]},
    "no-regrafts": {"moves": [Walker(), Jump()]},
    "guided-for-jumps": {"moves": [Walker(), Regraft(), GuidedRegraft()]},
    "with-guided": {"moves": [Walker(), Regraft(), Jump(), GuidedRegraft()]},
    "paths": {"moves": [PathHMC()]},
    "with-paths": {"moves": [Walker(), Regraft(), Jump(), PathHMC(20)]},
    "with-search": {},  # Its jumps get a DAG once the data are read.
    "coupled-for-jumps": {"moves": [Walker(), Regraft()], "num_temperatures": 4},
    "with-coupling": {"num_temperatures": 4},
}


def sample_until(deadline, kernel, arguments, seed, batch_size):
    """Batches of draws, warm-up included, and when each was done."""

    def step(state, _):
        state = kernel.sample(state, arguments, {})
        return state, postprocess(state.z)

    state = kernel.init(jax.random.key(seed), NUM_WARMUP, None, arguments, {})
    postprocess = kernel.postprocess_fn(arguments, {})
    run = jax.jit(lambda state: jax.lax.scan(step, state, length=batch_size))
    while True:
        state, draws = jax.block_until_ready(run(state))
        if (now := time.time()) > deadline:
            return
        yield draws, now


def main() -> None:
    data, name, variant, seed, started, seconds, folder = sys.argv[1:]
    numpyro.enable_x64()
    case, started = CASES[name], float(started)
    arguments, options = (case.genes(Path(data)),), VARIANTS[variant]
    if variant == "with-search":
        dag = phylo.search_dag(arguments[0][0], phylo.JC69(), rng_key=jax.random.key(int(seed)))
        options = {"moves": [Walker(), Regraft(), Jump(dag=dag)]}
    kernel, size = phylo.TreeNUTS(case.model, **options), 2 if case.is_large else 50
    timed = sample_until(started + float(seconds), kernel, arguments, int(seed), size)
    if not (finished := list(timed)):
        return
    batches, times = zip(*finished, strict=True)
    peak_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    draws = jax.tree.map(lambda *parts: np.concatenate(parts), *batches)
    trees = draws.pop("tree")
    np.savez(
        Path(folder, "draws.npz"),
        parent=trees.parent.astype(np.int16),
        lengths=trees.branch_lengths[: None if case.is_large else 0],
        seconds=np.repeat(times, size) - started,
        peak_kilobytes=peak_kilobytes,
        tree_length=draws.pop("tree_length"),
        parameters=np.hstack(
            [x.reshape(len(trees), -1) for x in [trees.parent[:, :0], *draws.values()]]
        ),
    )


if __name__ == "__main__":
    main()

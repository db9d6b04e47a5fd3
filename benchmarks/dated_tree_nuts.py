"""One timed TreeNUTS run on a dated case, as `benchmarks.dated_race` starts it."""

import resource
import sys
from pathlib import Path

import jax
import numpy as np
import numpyro

from benchmarks.dated_cases import CASES
from benchmarks.tree_nuts import sample_until


def main() -> None:
    data, name, seed, started, seconds, folder = sys.argv[1:]
    numpyro.enable_x64()
    case, started = CASES[name], float(started)
    kernel, size = case.kernel(Path(data)), 1 if case.is_large else 50
    batches, times = [], []
    arguments = case.read(Path(data))
    for draws, now in sample_until(started + float(seconds), kernel, arguments, int(seed), size):
        tree = draws.pop("tree")
        draws = {key: value for key, value in draws.items() if not key.startswith("rates")}
        batches.append(draws | {"parent": np.int16(tree.parent), "heights": tree.heights})
        times.append(now - started)
    if batches:
        np.savez(
            Path(folder, "draws.npz"),
            seconds=np.repeat(times, size),
            peak_kilobytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            **jax.tree.map(lambda *parts: np.concatenate(parts), *batches),
        )


if __name__ == "__main__":
    main()

"""The time to a standard error of 0.1 in the log evidence, beside MrBayes's stepping stones.

taskset -c 0 python -m benchmarks.evidence DATA OUT --mrbayes mb

The error is the spread between seeds, and its square is taken to fall in proportion to time.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import numpyro
from numpyro.infer import SVI

import numpyro_phylo as phylo
from benchmarks import mrbayes
from benchmarks.cases import CASES

GENERATIONS = 4_000_000  # Over all of MrBayes's chains.


def by_importance(case, genes, seed):
    guide, keys = phylo.SBNGuide(case.model), jax.random.split(jax.random.key(seed))
    svi = SVI(case.model, guide, numpyro.optim.Adam(0.001), phylo.VIMCO())
    params = svi.run(keys[0], 5000, genes, progress_bar=False).params
    return phylo.importance_sampling(keys[1], guide, params, genes)


def by_stones(reference, case, genes, seed):
    options = {"reference": reference, "progress_bar": False}
    return phylo.stepping_stone(jax.random.key(seed), case.model, genes, **options)


def by_mrbayes(options, num_chains, case, genes, seed):
    settings = num_chains, GENERATIONS // num_chains, seed, options.out / f"{num_chains}-{seed}"
    return phylo.Evidence(mrbayes.stepping_stone(options.mrbayes, genes, case, *settings), np.nan)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--case", default="DS1")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--methods", nargs="*", default=["importance", "auto", "broad"])
    parser.add_argument("--mrbayes")
    options = parser.parse_args()
    numpyro.enable_x64()
    methods = {
        name: by_importance if name == "importance" else partial(by_stones, name)
        for name in options.methods
    }
    if options.mrbayes:
        methods |= {f"MrBayes, {n} chains": partial(by_mrbayes, options, n) for n in (1, 4)}
    case = CASES[options.case]
    for name, method in methods.items():
        rows = []
        for seed in range(options.seeds):
            jax.clear_caches()  # Each run pays for its compilation.
            began, found = time.time(), method(case, case.genes(options.data), seed)
            rows.append((found.log_evidence, found.standard_error, time.time() - began))
            print(f"{name}, seed {seed}: {rows[-1][0]:.3f} ± {rows[-1][1]:.3f}", flush=True)
        (mean, stated, seconds), spread = np.mean(rows, axis=0), np.std(rows, axis=0, ddof=1)[0]
        print(
            f"{name}: mean {mean:.2f}, spread {spread:.3f}, stated {stated:.3f}, {seconds:.0f} s a "
            f"run, {seconds * max((spread / 0.1) ** 2, 1):.0f} s to 0.1",
            flush=True,
        )


if __name__ == "__main__":
    main()

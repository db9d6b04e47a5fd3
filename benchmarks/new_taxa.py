"""Adding a tenth more taxa to a finished run, against a fresh run on them all.

    python -m benchmarks.new_taxa DATA OUT --case flu100

Each run is a process of its own, with default targets. DATA has the folders timetree and unrooted.
A case that is a number has so many taxa, with 2,000 simulated sites.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import numpyro

import numpyro_phylo as phylo
from benchmarks import cases, dated_cases, embedding_fit
from benchmarks.outbreak_data import evolved, radiation

STAGES = "old", "fresh", "added"


def problem(options, is_old):
    """The new taxa are the latest, or random ones if there are no dates."""
    rng, share = np.random.default_rng(0), 1 / 1.1 if is_old else 1

    def kept(alignment, order):
        rows = np.sort(order[: round(share * len(order))])
        return alignment.select_taxa([alignment.taxa[i] for i in rows])

    if options.case in dated_cases.CASES:
        case = dated_cases.CASES[options.case]
        alignment, tips = case.read(options.data / "timetree")
        alignment = kept(alignment, np.argsort(tips.latest, kind="stable"))
        return case.model, alignment, tips.select_taxa(alignment.taxa)
    if options.case.isdigit():
        alignment = evolved(rng, radiation(rng, int(options.case)), 2000)
        return embedding_fit.model, kept(alignment, rng.permutation(int(options.case)))
    genes = cases.CASES[options.case].genes(options.data / "unrooted")
    order = rng.permutation(len(genes[0].taxa))
    return cases.CASES[options.case].model, [kept(gene, order) for gene in genes]


def sample(options):
    arguments = problem(options, options.stage == "old")
    key, settings = jax.random.key(STAGES.index(options.stage)), {"time_limit": options.limit}
    if options.stage == "added":
        run = phylo.add_taxa(key, options.out / "old.nc", *arguments, **settings)
    else:
        run = phylo.run_until_converged(key, *arguments, **settings)
    print(run.ending)
    phylo.to_arviz(run, log_likelihood=False).to_netcdf(options.out / f"{options.stage}.nc")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--case", default="flu100")
    parser.add_argument("--limit", type=float, default=3600, help="seconds for each run")
    parser.add_argument("--stage", help=argparse.SUPPRESS)
    options = parser.parse_args()
    numpyro.enable_x64()
    if options.stage:
        return sample(options)
    options.out.mkdir(parents=True, exist_ok=True)
    command = sys.executable, "-m", "benchmarks.new_taxa", *sys.argv[1:], "--stage"
    for stage in STAGES:
        if not (options.out / f"{stage}.nc").exists():
            began = time.time()
            with subprocess.Popen([*command, stage], stderr=subprocess.PIPE, text=True) as child:
                for line in child.stderr:
                    print(f"{time.time() - began:4.0f} s {line}", end="", flush=True)
            print(f"{stage}: {time.time() - began:.0f} s", flush=True)
    old, fresh, added = (phylo.Posterior.of(options.out / f"{x}.nc") for x in STAGES)
    for name, values in fresh.parameters.items():
        gap = abs(values.mean((0, 1)) - added.parameters[name].mean((0, 1))) / values.std((0, 1))
        print(f"{name}: means differ by {gap.max():.2f} posterior standard deviations")
    gaps = abs(phylo.changed_splits(fresh, added, 0.001)["change"])
    print("Largest difference in a split:", gaps.max())
    print("Old splits that changed by 0.1:", len(phylo.changed_splits(old, added)))


if __name__ == "__main__":
    main()

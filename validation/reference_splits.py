"""Compare split probabilities after a fixed time with long reference runs.

    taskset -c 0 python -m validation.reference_splits DATA DS2

DATA has alignments/NAME.fasta and reference/NAME.splits.tsv, for JC69 with Exp(10) lengths. The
time is the CPU time of the whole process, compilation included. The exit status is 1 if any split
is off by more than 0.05.
"""

import argparse
import csv
import time
from pathlib import Path

import numpy as np
import numpyro
from jax import random
from numpyro.infer import MCMC

import numpyro_phylo as phylo


def model(alignment):
    tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa))
    sites = phylo.PhyloCTMC(tree, phylo.JC69(), alignment.num_sites)
    numpyro.sample("alignment", sites, obs=alignment)


def split_differences(first, second):
    return np.array([first.get(split, 0) - second.get(split, 0) for split in {*first, *second}])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("name")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    numpyro.enable_x64()
    alignment = phylo.read_alignment(options.data / "alignments" / f"{options.name}.fasta")
    with open(options.data / "reference" / f"{options.name}.splits.tsv") as file:
        rows = csv.DictReader(file, delimiter="\t")
        reference = {frozenset(row["taxa"].split(",")): float(row["probability"]) for row in rows}

    mcmc = MCMC(phylo.TreeNUTS(model), num_warmup=1000, num_samples=1000, progress_bar=False)
    batches, key = [], random.key(options.seed)
    while True:
        mcmc.run(key, alignment)
        trees = mcmc.get_samples()["tree"][:]
        if time.process_time() > options.seconds:
            break
        batches.append(trees)
        mcmc.post_warmup_state, key = mcmc.last_state, mcmc.last_state.rng_key
    errors = split_differences(phylo.split_frequencies(batches), reference)
    print(
        f"{options.name}: {1000 * len(batches)} draws, largest error {abs(errors).max():.4f}, "
        f"sum of squares {errors @ errors:.1e}"
    )
    return int(abs(errors).max() > 0.05)


if __name__ == "__main__":
    raise SystemExit(main())

"""The embedding guide beside VINE, on simulated data, and on data with reference splits.

    taskset -c 0 python -m benchmarks.against_vine simulated OUT --vine PROGRAM --taxa 50 100
    taskset -c 0 python -m benchmarks.against_vine splits DATA

Each program is timed as a whole process that writes 100 trees. Finished runs in OUT are kept.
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
from benchmarks.cases import CASES
from benchmarks.embedding_fit import fitted
from benchmarks.outbreak_data import FREQS, evolved, radiation
from benchmarks.race_report import print_table, read_reference

NUM_SITES, NUM_HELD_OUT = 300, 3000


def commands(vine, data, out):
    ours = sys.executable, "-m", "benchmarks.embedding_fit", data, out
    theirs = vine, "--hky85", data
    return {
        "guide": ours,
        "refined": (*ours, "--refine"),
        "vine": theirs,
        "vine-posterior": (*theirs, "--posterior"),
    }


def run(options, method, folder):
    out, record = folder / f"{method}.nwk", folder / f"{method}.seconds"
    if not record.exists():
        command, began = commands(options.vine, folder / "data.fa", out)[method], time.time()
        printed = subprocess.run([*map(str, command)], check=True, capture_output=True).stdout
        record.write_text(str(time.time() - began))
        if method.startswith("vine"):
            out.write_bytes(printed)
    return phylo.read_trees(out), float(record.read_text())


def scores(trees, truth, held_out):
    """The predictive log likelihood of a new site, less the true tree's, and errors in the tree."""

    @jax.jit
    def log_probs(tree):
        return phylo.PhyloCTMC(tree, phylo.HKY(4.0, FREQS), NUM_HELD_OUT).log_prob(held_out)

    trees = trees.with_taxa(truth.taxa)
    by_draw = np.array([log_probs(tree) for tree in trees])
    predictive = np.logaddexp.reduce(by_draw, axis=0) - np.log(len(trees))
    pairs = np.triu_indices(len(truth.taxa), 1)
    distances = np.array([phylo.path_lengths(tree)[pairs] for tree in trees], np.float32)
    low, high = np.quantile(distances, [0.025, 0.975], axis=0)
    true = phylo.path_lengths(truth)[pairs]
    return (
        (predictive - log_probs(truth)).mean(),
        phylo.robinson_foulds(trees, truth).mean() / (2 * len(truth.taxa) - 6),
        phylo.branch_score(trees, truth).mean(),
        ((low <= true) & (true <= high)).mean(),
    )


def problem(num_taxa, seed):
    rng = np.random.default_rng([num_taxa, seed])
    truth = radiation(rng, num_taxa)
    both = evolved(rng, truth, NUM_SITES + NUM_HELD_OUT)
    return truth, both.select_sites(slice(NUM_SITES)), both.select_sites(slice(NUM_SITES, None))


def simulated(options):
    for num_taxa in options.taxa:
        found = {}
        for seed in range(options.seeds):
            truth, data, held_out = problem(num_taxa, seed)
            (folder := options.folder / f"{num_taxa}-{seed}").mkdir(parents=True, exist_ok=True)
            phylo.write_alignment(data, folder / "data.fa")
            for method in options.methods:
                trees, seconds = run(options, method, folder)
                found.setdefault(method, []).append((seconds, *scores(trees, truth, held_out)))
        for method, rows in found.items():
            figures = "{:.1f} {:.3f} {:.3f} {:.3f} {:.0%}".format(*np.mean(rows, axis=0))
            yield num_taxa, method, *figures.split()


def splits(options):
    for name in options.cases:
        known = read_reference(options.folder / f"reference/{name}.splits.tsv")
        guide, params = fitted(CASES[name].model, CASES[name].genes(options.folder))
        row, key = [name], jax.random.key(1)
        for refine in False, True:
            draws = guide.sample_posterior(key, params, sample_shape=(1000,), refine=refine)
            ours = phylo.split_frequencies(draws["tree"])
            error = sum((ours.get(x, 0) - known.get(x, 0)) ** 2 for x in ours.keys() | known.keys())
            sure = [ours.get(x, 0) > 0.5 for x, probability in known.items() if probability > 0.95]
            row += [f"{error:.2g}", f"{sum(sure)} of {len(sure)}"]
        yield row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["simulated", "splits"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--vine", default="vine")
    parser.add_argument("--taxa", type=int, nargs="+", default=[50, 100, 250, 500, 1000])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--methods", nargs="+", default=list(commands("", "", "")))
    parser.add_argument("--cases", nargs="+", default=[f"DS{i}" for i in range(1, 9)])
    options = parser.parse_args()
    numpyro.enable_x64()
    if options.what == "splits":
        header = ["Data", "Split error", "Sure splits found", "Refined", "Sure splits found"]
        print_table(header, list(splits(options)))
    else:
        header = ["Taxa", "Method", "Seconds", "Held out", "RF", "Branch score", "Coverage"]
        print_table(header, list(simulated(options)))


if __name__ == "__main__":
    main()

"""Reading and summarising a log of dated trees, against TreeAnnotator and DendroPy.

    python -m benchmarks.summaries OUT [--treeannotator PROGRAM]... [--memory]

Each program reads every tree and writes the annotated tree of maximum clade credibility. Times are
of whole processes. With --memory, it measures the diagnostics on larger logs.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import numpyro_phylo as phylo
from benchmarks.race_report import print_table
from tests.dated_trees import wobbling_trees

LARGE_LOGS = [
    (100_000, 100, False, 0.3),
    (100_000, 100, True, 0.3),
    (10_000, 1000, False, 0.3),
    (10_000, 1000, True, 5.0),
]
SUMMARY = """
import sys, numpyro_phylo as phylo
phylo.write_trees(phylo.summary_tree(phylo.read_logs(sys.argv[1], 0), "mcc"), sys.argv[2])
"""
DIAGNOSTICS = """
import sys, numpyro_phylo as phylo
run = phylo.read_logs(sys.argv[1:], 0)
print(phylo.diagnose(run), phylo.tree_diagnostics(run).pseudo_ess, phylo.summary_tree(run))
"""
DENDROPY = """
import sys, dendropy
trees = dendropy.TreeArray(is_rooted_trees=True, ignore_node_ages=False)
trees.read(path=sys.argv[1], schema="nexus", rooting="force-rooted", extract_comment_metadata=False)
trees.maximum_product_of_split_support_tree().write(path=sys.argv[2], schema="nexus")
"""


def log_of(out, num_trees, num_taxa, with_rates=False, noise=0.3, seed=1):
    path = out / f"{num_trees}x{num_taxa}-{with_rates}-{noise}-{seed}.trees"
    if not path.exists():
        trees = wobbling_trees(rng := np.random.default_rng(seed), num_trees, num_taxa, noise)
        if with_rates:
            rates = rng.lognormal(-6, 0.3, trees.parent.shape).astype(object)
            trees.annotations["rate"] = np.where(trees.parent < 0, None, rates)
        phylo.write_trees(trees, path)
    return path


def measure(*command):
    """Seconds, and megabytes at the peak."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 3), command
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def command(out, *logs):
    options = "--burn-in", "0", "--overwrite", "--out", out / "summary"
    return sys.executable, "-m", "numpyro_phylo.cli", "summarize", *logs, *options


def race(out, annotators):
    columns, result = [], out / "mcc.nex"
    for with_rates in False, True:
        log = log_of(out, 10_000, 100, with_rates)
        commands = {
            "read_logs and summary_tree": (sys.executable, "-c", SUMMARY, log, result),
            "numpyro-phylo summarize": command(out, log),
            **{
                name: (name, "-burnin", "0", "-heights", "median", log, result)
                for name in annotators
            },
            "DendroPy": (sys.executable, "-c", DENDROPY, log, result),
        }
        seconds = ([measure(*each)[0] for _ in range(3)] for each in commands.values())
        columns.append([f"{np.median(each):.1f}" for each in seconds])
    print_table(
        ["Seconds", "Trees alone", "With rates"], list(zip(commands, *columns, strict=True))
    )


def memory(out):
    rows = []
    for num_trees, num_taxa, with_rates, noise in LARGE_LOGS:
        logs = [log_of(out, num_trees // 2, num_taxa, with_rates, noise, seed) for seed in (1, 2)]
        found = measure(sys.executable, "-c", DIAGNOSTICS, *logs), measure(*command(out, *logs))
        costs = ("{:.0f} s, {:.0f} MB".format(*each) for each in found)
        rows.append([num_trees, num_taxa, with_rates, noise, *costs])
    print_table(["Trees", "Taxa", "Rates", "Noise", "In Python", "numpyro-phylo summarize"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--treeannotator", action="append", default=[])
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    memory(options.out) if options.memory else race(options.out, options.treeannotator)


if __name__ == "__main__":
    main()

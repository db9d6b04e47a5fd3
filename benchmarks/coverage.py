"""How much of the posterior a DAG holds, by time and size, for searches and for pooled samples.

    taskset -c 0 python -m benchmarks.coverage DATA OUT --mrbayes mb --figure coverage.png

Finished runs in OUT are not repeated, so two cores can each take some cases.
"""

import argparse
import json
import pickle
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import numpyro
import pandas as pd

import numpyro_phylo as phylo
from benchmarks import mrbayes
from benchmarks.cases import CASES
from benchmarks.race import run_ours
from benchmarks.race_report import print_table, read_reference
from numpyro_phylo.mcmc.chains import Chains

NAMES = [f"DS{i}" for i in range(1, 9)]
#: Chains, and generations between samples. Sampling more often helps only with swaps.
MRBAYES = {"mrbayes-1": (1, 100), "mrbayes-4": (4, 10)}
SECONDS, OUR_SECONDS, NUM_POINTS, CREDIBLE = 60, 20, 10, 0.05
LABELS = {
    "top": "Scouts, then top pruning (default)",
    "generalized": "Scouts, then generalized pruning",
    "top-from-one": "Top pruning from one tree",
    "generalized-from-one": "Generalized pruning from one tree",
    "warm-up": "TreeNUTS, with its warm-up",
    "mrbayes-1": "MrBayes, 1 chain",
    "mrbayes-4": "MrBayes, 4 chains",
}


def posterior_draws(data, out, name):
    """Four chains of 10,000 draws, with seeds that nothing else here uses."""
    genes, path = CASES[name].genes(data), out / name / "posterior.npz"
    if not path.exists():
        chains = Chains(phylo.TreeNUTS(CASES[name].model), (genes,), {}, 1000)
        runs = [chains.run(chains.start(jax.random.key(100 + i)), 10_000)[1] for i in range(4)]
        trees = phylo.stack_trees(run["tree"] for run in runs)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, parent=trees.parent, lengths=trees.branch_lengths)
    return phylo.Tree(*np.load(path).values(), genes[0].taxa)


def measurer(data, out, name):
    """From a DAG to its edges, the mass that it misses, and its share of the credible splits."""
    if (path := data / f"reference/{name}.topologies.tsv.gz").exists():
        table = pd.read_table(path)
        trees, weights = phylo.stack_trees(map(phylo.parse_newick, table.newick)), table.probability
    else:
        trees, weights = posterior_draws(data, out, name), None
    known = read_reference(data / f"reference/{name}.splits.tsv")
    credible = {split for split, probability in known.items() if probability >= CREDIBLE}

    def measure(dag):
        missed = np.average(np.isinf(dag.log_prob(trees)), weights=weights)
        return dag.num_edges, missed, len(credible & dag.splits()) / len(credible)

    return measure


def pooled(trees, seconds):
    """The CCD1 of all the trees so far, which is the DAG that a search would make of them."""
    for count in np.geomspace(50, len(trees), NUM_POINTS).round().astype(int):
        yield seconds[count - 1], phylo.SubsplitDAG.from_trees(trees[:count], estimator="ccd1")


def run(options, name, method, seed, folder):
    """Pairs of the seconds since the process started and the DAG by then."""
    genes = CASES[name].genes(options.data)
    if method in MRBAYES:
        chains, thinning = MRBAYES[method]
        mrbayes.run_for(
            SECONDS, options.mrbayes, genes, CASES[name], chains, seed, folder, thinning
        )
        trees = mrbayes.read_logs(folder / "run.nex", genes[0].taxa)[0]
        for log in folder.glob("run.nex.*"):
            log.unlink()
        return pooled(trees, np.linspace(0, SECONDS, len(trees)))
    if method == "warm-up":
        run_ours(options.data, name, "default", seed, OUR_SECONDS, folder)
        saved = np.load(folder / "draws.npz")
        parent = saved["parent"].astype(np.int32)
        return pooled(phylo.Tree(parent, 1.0 * parent[:, :-1], genes[0].taxa), saved["seconds"])
    arguments = options.data, name, method, seed, time.time(), folder
    command = sys.executable, "-W", "ignore", "-m", "benchmarks.dag_search", *map(str, arguments)
    subprocess.run(command, check=True)
    return pickle.loads((folder / "dags.pickle").read_bytes())


def curves(options, name):
    """For each method and seed, rows of seconds, edges, missed mass and credible splits."""
    measure, found = measurer(options.data, options.out, name), {}
    for method in options.methods:
        for seed in range(options.seeds if method == "top" else min(options.seeds, 2)):
            (folder := options.out / name / method / str(seed)).mkdir(parents=True, exist_ok=True)
            if not (path := folder / "curve.json").exists():
                points = run(options, name, method, seed, folder)
                path.write_text(json.dumps([(when, *measure(dag)) for when, dag in points]))
            found.setdefault(method, []).append(np.array(json.loads(path.read_text())))
    return found


def report(cases):
    ends = {
        name: {method: np.array([curve[-1] for curve in runs]) for method, runs in found.items()}
        for name, found in cases.items()
    }
    rows = []
    for name, end in ends.items():
        peer = min((end[each].mean(axis=0) for each in MRBAYES if each in end), key=lambda x: x[2])
        seconds, edges, missed, splits = end["top"].T
        reached = [min(x[x[:, 2] <= peer[2], 0], default=np.inf) for x in cases[name]["top"]]
        times = f"{np.median(reached):.1f} ({max(reached):.1f})", f"{np.median(seconds):.1f}"
        shares = f"{missed.mean():.3%} ({missed.max():.3%})"
        ours = *times, f"{edges.mean():,.0f}", shares, f"{splits.min():.0%}"
        rows.append([name, *ours, f"{peer[1]:,.0f}", f"{peer[2]:.3%}", f"{peer[3]:.0%}"])
    header = ["Passes MrBayes, s", "Ends, s", "Edges", "Missed mass", "Credible splits"]
    print_table(["Data", *header, "MrBayes's edges", *header[3:]], rows)

    def cell(end):
        return "{2:.2%}, {1:,.0f}, {0:.0f} s".format(*end.mean(axis=0))

    methods = next(iter(ends.values()))
    print_table(["", *ends], [[LABELS[x], *(cell(e[x]) for e in ends.values())] for x in methods])


def draw(cases, path):
    import matplotlib.pyplot as plt

    size = 1.7 * len(cases) + 1, 8.5
    figure, axes = plt.subplots(
        4, len(cases), figsize=size, sharex="row", sharey="row", layout="constrained", squeeze=False
    )
    for column, (name, found) in zip(axes.T, cases.items(), strict=True):
        column[0].set_title(name)
        for ax, (y, x) in zip(column, [(2, 0), (2, 1), (3, 0), (3, 1)], strict=True):
            for i, (method, (curve, *_)) in enumerate(found.items()):
                values = np.maximum(100 * curve[:, y], 1e-3)
                style = {"color": f"C{i}", "lw": 2 if method == "top" else 1, "zorder": -i}
                ax.plot(
                    curve[:, x], values, "o-", ms=4, markevery=[-1], label=LABELS[method], **style
                )
            ax.set(xscale="log", xlabel=["Seconds", "Edges"][x], xlim=[(0.3, 80), (50, 6e4)][x])
            ax.set(**{"yscale": "log"} if y == 2 else {"ylim": (70, 101)})
    for row, ax in enumerate(axes[:, 0]):
        ax.set_ylabel("Mass missed, %" if row < 2 else "Credible splits, %")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--mrbayes", default="mb")
    parser.add_argument("--cases", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--methods", nargs="+", choices=LABELS, default=LABELS)
    parser.add_argument("--seeds", type=int, default=16, help="of the default; others have up to 2")
    parser.add_argument("--figure", type=Path)
    options = parser.parse_args()
    numpyro.enable_x64()
    cases = {name: curves(options, name) for name in options.cases}
    if "top" in options.methods and MRBAYES.keys() & options.methods:
        report(cases)
    if options.figure:
        draw(cases, options.figure)


if __name__ == "__main__":
    main()

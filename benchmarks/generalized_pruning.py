"""Generalized pruning's lengths against posterior means, and its time against the DAG's size.

    taskset -c 0 python -m benchmarks.generalized_pruning DATA OUT

OUT keeps the posterior draws, which `benchmarks.coverage` shares.
"""

import argparse
import dataclasses
import time
import timeit
from pathlib import Path

import jax
import numpy as np
import numpyro
import pandas as pd

import numpyro_phylo as phylo
from benchmarks.cases import CASES
from benchmarks.coverage import posterior_draws
from benchmarks.race_report import print_table
from numpyro_phylo.dag_pruning.graph import Graph
from numpyro_phylo.dag_pruning.inputs import Problem
from numpyro_phylo.dag_pruning.scorer import Scorer

JC, FEWEST_DRAWS = phylo.JC69(), 100


def compare_lengths(method, dag, alignment, draws):
    """Over the edges that enough draws have. Both number their branches in the same way."""
    method(dag, alignment, JC)  # This loads the kernels.
    began = time.perf_counter()
    fit = method(dag, alignment, JC)
    seconds = time.perf_counter() - began
    numbered = dataclasses.replace(fit, branch_lengths=np.arange(fit.dag.num_edges))
    trees = numbered.with_lengths(draws)
    assert (trees.parent == draws.parent).all()
    edges = np.asarray(trees.branch_lengths, int).ravel()
    lengths = pd.Series(draws.branch_lengths.ravel()).groupby(edges).agg(["mean", "std", "count"])
    lengths = lengths[lengths["count"] >= FEWEST_DRAWS]
    ours, means, spreads = fit.branch_lengths[lengths.index], lengths["mean"], lengths["std"]
    z = (ours - means) / spreads
    figures = np.corrcoef(ours, means)[0, 1], abs(ours - means).mean(), z.mean(), abs(z).max()
    return len(lengths), *"{:.4f} {:.1e} {:.2f} {:.1f}".format(*figures).split(), f"{seconds:.2f}"


def time_sweeps(dag, alignment):
    def best(function):
        function()
        return f"{1000 * min(timeit.repeat(function, number=1, repeat=3)):,.1f}"

    def sites(lengths):
        return phylo.CompositeCTMC(dag, lengths, JC, alignment.num_sites)

    def total(lengths):
        return sites(lengths).log_prob(alignment).sum()

    edges = jax.jit(lambda lengths: sites(lengths).edge_log_likelihoods(alignment))
    functions, lengths = (
        (jax.jit(total), edges, jax.jit(jax.grad(total))),
        np.full(dag.num_edges, 0.01),
    )
    times = [best(lambda f=f: f(lengths).block_until_ready()) for f in functions]
    graph = Graph.of(dag)
    scorer = Scorer(graph, Problem.of(alignment, JC, None, dag), False, len(graph.sides))
    return f"{dag.num_edges:,}", *times, best(scorer.sweep)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    numpyro.enable_x64()
    rows = []
    for name in "DS1", "DS3", "DS4", "DS5", "DS6", "DS7", "DS8":
        (alignment,) = CASES[name].genes(options.data)
        draws = posterior_draws(options.data, options.out, name)[::4]
        dag = phylo.SubsplitDAG.from_trees(draws, estimator="ccd2")
        for method in phylo.generalized_pruning, phylo.top_pruning:
            found = compare_lengths(method, dag, alignment, draws)
            rows.append([name, method.__name__, f"{dag.num_edges:,}", *found])
    header = "Edges", "Compared", "Correlation", "Mean error", "Mean z", "Largest z", "Seconds"
    print_table(["Data", "Method", *header], rows)

    (alignment,), rows = CASES["DS6"].genes(options.data), []
    start = posterior_draws(options.data, options.out, "DS6")[0]
    for size in 100, 1000, 10_000, 100_000:
        dag = phylo.search_dag(alignment, JC, start=start, depth=np.inf, max_edges=size + 2)
        rows.append(time_sweeps(dag, alignment))
    print_table(["Edges", "log_prob", "Every edge", "Gradient", "A sweep of the fit"], rows)


if __name__ == "__main__":
    main()

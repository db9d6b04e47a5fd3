"""Generalized pruning and the searches, beside those of bito, which its authors published.

    taskset -c 0 python -m benchmarks.against_bito DATA OUT --bito FOLDER

FOLDER holds bito's Python module. OUT keeps the posterior draws, as for `benchmarks.coverage`.
"""

import argparse
import importlib
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import jax
import numpy as np
import numpyro

import numpyro_phylo as phylo
from benchmarks.cases import CASES
from benchmarks.coverage import measurer, posterior_draws
from benchmarks.race_report import print_table
from numpyro_phylo.dag_pruning.graph import Graph, subsplit
from numpyro_phylo.dag_pruning.inputs import Problem
from numpyro_phylo.dag_pruning.scorer import Scorer
from numpyro_phylo.subsplits.rooting import rooted_parents

JC, BITO_LENGTH, SEARCH_SECONDS = phylo.JC69(), 0.1, 20
#: A score, and how many interchanges a round adds.
SEARCHES = ("tp", 1), ("tp", 10), ("gp", 10)


def least_seconds(function):
    function()
    return min(timeit.repeat(function, number=1, repeat=3))


def hung_from_first(trees):
    parent = rooted_parents(trees, keep_root=False)
    return phylo.Tree(parent, np.full_like(parent[:, 1:], BITO_LENGTH, float), trees.taxa)


def load(bito, folder, alignment, trees):
    records = (f">{taxon}\n{row}\n" for taxon, row in alignment.sequences().items())
    (folder / "data.fasta").write_text("".join(records))
    (folder / "trees.nwk").write_text("".join(tree.to_newick() + "\n" for tree in trees))
    instance = bito.gp_instance(str(folder / "memory"))
    instance.read_fasta_file(str(folder / "data.fasta"))
    instance.read_newick_file(str(folder / "trees.nwk"), False)
    instance.make_dag()
    return instance


def compare_pruning(start, alignment, trees):
    """On one rooted DAG, whose trees are equally likely."""
    dag = phylo.SubsplitDAG.from_trees(trees, estimator="ccd2", rooted=True)
    graph = Graph.of(dag)
    scorer = Scorer(graph, Problem.of(alignment, JC, None, dag), False, len(graph.sides))
    uniform = graph.to_dag(scorer.log_counts())
    sites = partial(phylo.CompositeCTMC, uniform)
    ours = jax.jit(lambda x: sites(x, JC, alignment.num_sites).edge_log_likelihoods(alignment))
    peer = start(trees)
    peer.make_gp_engine()

    def score_peer():
        peer.populate_plvs()
        peer.compute_likelihoods()
        return peer.get_per_pcsp_log_likelihoods()

    def fit_peer(use_gradients):
        (fresh := start(trees)).make_gp_engine(use_gradients=use_gradients)
        fit = partial(fresh.estimate_branch_lengths, 1e-5, 100, True)
        return timeit.timeit(fit, number=1)

    def score():
        return np.asarray(ours(np.full(dag.num_edges, BITO_LENGTH)))

    # bito's likelihood of a site includes the probability of the edge's parent. Its order differs.
    weights = Graph.of(uniform).weights
    reach = np.log([weights[subsplit(*key[:2])] for key in uniform.support.edges.keys])
    joint = score() + alignment.num_sites * reach
    difference = abs(joint[:, None] / score_peer() - 1).min(axis=1).max()
    scoring = least_seconds(score), least_seconds(score_peer)
    fit = least_seconds(partial(phylo.generalized_pruning, dag, alignment, JC))
    cells = [f"{dag.num_edges:,}", f"{difference:.0e}"]
    for mine, theirs in scoring, (fit, min(fit_peer(False), fit_peer(True))):
        cells.append(f"{1000 * mine:,.1f} / {1000 * theirs:,.1f} ({theirs / mine:.1f}x)")
    return cells


def search_with_bito(peer, taxa, score, count):
    """As the script that comes with it does, until the time is up."""
    deadline = time.perf_counter() + SEARCH_SECONDS
    getattr(peer, f"make_{score}_engine")()
    peer.make_nni_engine()
    engine = peer.get_nni_engine()
    engine.set_include_rootsplits(False)
    getattr(engine, f"set_{score}_likelihood_cutoff_filtering_scheme")(0.0)
    engine.set_top_k_score_filtering_scheme(count)
    if score == "gp":
        peer.take_first_branch_length()
        peer.estimate_branch_lengths(1e-5, 3, True)
    else:
        peer.tp_engine_set_branch_lengths_by_taking_first()
        peer.tp_engine_set_choice_map_by_taking_first()
    engine.run_init()
    while time.perf_counter() < deadline:
        engine.run_main_loop()
        engine.run_post_loop()

    dag = peer.get_dag()
    bits = {i.value(): 1 << taxa.index(name) for name, i in dag.get_taxon_map().items()}

    def clade(text):
        return sum(bits[i] for i, digit in enumerate(text) if digit == "1")

    texts = (node.subsplit_to_string() for node in dag.build_set_of_node_bitsets())
    pairs = ([*map(clade, text.split("|"))] for text in texts)
    graph = Graph.spanning(taxa, {subsplit(*pair): 1.0 for pair in pairs if all(pair)})
    return graph.to_dag(np.zeros(len(graph.edges)))


def compare_searches(start, alignment, measure):
    """From the best tree known, as its authors start. bito gets it with fitted lengths."""

    def cell(dag, seconds):
        return "{1:.2%}, {0:,}, {3:.1f} s".format(*measure(dag), seconds)

    tree = phylo.top_pruning(phylo.search_dag(alignment, JC), alignment, JC).tree()
    search = partial(phylo.search_dag, alignment, JC, start=tree)
    rooted = phylo.SubsplitDAG.from_trees(hung_from_first(tree), rooted=True)
    fitted = phylo.top_pruning(rooted, alignment, JC).tree()
    theirs = (search_with_bito(start([fitted]), alignment.taxa, *each) for each in SEARCHES)
    return cell(search(), least_seconds(search)), *(cell(x, SEARCH_SECONDS) for x in theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--bito", required=True)
    parser.add_argument("--cases", nargs="+", default=["DS1", "DS3", "DS5", "DS8"])
    options = parser.parse_args()
    numpyro.enable_x64()
    sys.path.append(options.bito)
    bito, prunings, searches = importlib.import_module("bito"), [], []
    for name in options.cases:
        (alignment,) = CASES[name].genes(options.data)
        draws = hung_from_first(posterior_draws(options.data, options.out, name)[::20])
        measure = measurer(options.data, options.out, name)
        with tempfile.TemporaryDirectory() as folder:
            start = partial(load, bito, Path(folder), alignment)
            prunings.append([name, *compare_pruning(start, alignment, draws)])
            searches.append([name, *compare_searches(start, alignment, measure)])
    print_table(["Data", "Edges", "Difference", "Every edge, ms", "A fit, ms"], prunings)
    print_table(
        ["Data", "Ours", *(f"bito, {score}, {n} a round" for score, n in SEARCHES)], searches
    )


if __name__ == "__main__":
    main()

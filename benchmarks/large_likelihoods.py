"""The sparse form against the dense one, and two threads against one.

    taskset -c 0 python -m benchmarks.large_likelihoods sparse DATA
    taskset -c 0 python -m benchmarks.large_likelihoods moves DATA
    python -m benchmarks.large_likelihoods threads DATA

DATA has the folders timetree and unrooted.
"""

import argparse
import timeit
from functools import partial
from pathlib import Path

import jax
import numpy as np
import numpyro
from numpyro.distributions import Exponential

import numpyro_phylo as phylo
from benchmarks.outbreak_data import FREQS, evolved, radiation
from benchmarks.race_report import print_table
from numpyro_phylo.mcmc import tuning
from numpyro_phylo.mcmc.moves import MoveSet
from numpyro_phylo.mcmc.state import Tally
from numpyro_phylo.mcmc.tour.block import Plan, run_block
from numpyro_phylo.mcmc.tour.guide import empty_guide
from numpyro_phylo.mcmc.tour.packing import pack
from numpyro_phylo.pruning.likelihood import is_sparse
from numpyro_phylo.target.model import Model
from numpyro_phylo.target.priors import length_table
from numpyro_phylo.target.surrogate import find_partitions

HKY, RATES = phylo.HKY(6.0, FREQS), {"": None, " + Γ4": phylo.GammaRates(0.5, 4)}


def binary(tree, taxa, rate=1.0):
    tree = phylo.unrooted(tree.with_taxa(taxa), binary=True)
    return phylo.Tree(tree.parent, np.maximum(rate * tree.branch_lengths, 1e-6), taxa)


def with_tree(path):
    alignment = phylo.read_alignment(path)
    joined = phylo.neighbor_joining(phylo.pairwise_distances(alignment), alignment.taxa)
    return alignment, binary(jax.device_get(joined), alignment.taxa)


def outbreaks(data):
    folder = data / "timetree"
    alignment = phylo.read_alignment(folder / "ebola_362/alignment.fasta.gz")
    tree = phylo.read_tree(folder / "ebola_362/ml_tree.nwk")
    yield "ebola_362", alignment, binary(tree, alignment.taxa)
    tree = phylo.read_tree(folder / "ebola_1610/tree.nwk")
    tree = binary(tree, tree.taxa, 1.2e-3)
    yield "ebola_1610, simulated", evolved(np.random.default_rng(0), tree, 18996, shape=0.5), tree
    for name in "zika_167", "h3n2_1441", "bat_rabies", "wnv":
        yield name, *with_tree(next((folder / name).glob("alignment.*")))


def total(alignment, rates, tree, lengths, **options):
    tree = phylo.Tree(tree.parent, lengths, tree.taxa)
    sites = phylo.PhyloCTMC(tree, HKY, alignment.num_sites, rates, **options)
    return sites.log_prob(alignment).sum()


def race(functions, *arguments, num_rounds=25):
    """Each one's result and its best milliseconds. They take turns, to share the noise."""
    calls = [lambda f=f: jax.block_until_ready(f(*arguments)) for f in map(jax.jit, functions)]
    results = [call() for call in calls]
    number = max(int(0.05 / timeit.timeit(calls[0], number=1)), 1)
    rounds = [[timeit.timeit(call, number=number) for call in calls] for _ in range(num_rounds)]
    return results, 1000 * np.min(rounds, axis=0) / number


def difference(found, expected):
    return max(abs(x - y).max() / abs(y).max() for x, y in zip(found, expected, strict=True))


def compare(cases, one, other):
    """The topology is an argument, as it is in a sampler."""
    for name, alignment, tree in cases:
        for label, rates in RATES.items():
            functions = [partial(total, alignment, rates, **options) for options in (one, other)]
            arguments = jax.device_put((tree, tree.branch_lengths))
            _, by_value = race(functions, *arguments)
            both, by_gradient = race([jax.value_and_grad(f, 1) for f in functions], *arguments)
            times = [f"{a:.2f} / {b:.2f} ({a / b:.2f})" for a, b in (by_value, by_gradient)]
            form = "Sparse" if is_sparse(alignment.patterns, None) else "Dense"
            shape = f"{len(tree.taxa):,} × {alignment.num_patterns:,}"
            yield name + label, shape, form, *times, f"{difference(*both):.0e}"


def sweep(alignment, rates, start, backend):
    def model():
        lengths = Exponential(1 / start.branch_lengths.mean())
        tree = numpyro.sample("tree", phylo.UniformTree(start.taxa, lengths))
        sites = phylo.PhyloCTMC(tree, HKY, alignment.num_sites, rates, backend=backend)
        numpyro.sample("alignment", sites, obs=alignment)

    trace, size = Model(model, (), {}).trace({"tree": start}), len(start.taxa)
    tables = length_table(trace["tree"]), *pack(find_partitions(trace, "tree"), size)
    steps = MoveSet(None, False).steps
    tally, settings = Tally.empty(len(steps)), tuple(step.settings for step in steps)
    attempts, scale = tuning.adapted_rates(steps, tally), alignment.num_sites**-0.5
    plan = Plan(settings, attempts, tuning.steps_in_sweep(size), scale)
    return lambda tree: run_block(np.uint64(1), tree, plan, tables, empty_guide(size), tally).gain


def moves(data):
    for name, alignment, tree in outbreaks(data):
        for label, rates in RATES.items():
            forms = [sweep(alignment, rates, tree, form) for form in ("dense", "sparse", None)]
            yield name + label, *(f"{x:.0f}" for x in race(forms, tree, num_rounds=5)[1])


def large(data):
    yield "dna1288", *with_tree(data / "unrooted/large/dna1288.fasta.gz")
    tree = radiation(rng := np.random.default_rng(0), 200)
    yield "Simulated", evolved(rng, tree, 50_000), tree


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["sparse", "moves", "threads"])
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    numpyro.enable_x64()
    header = ["Case", "Taxa × patterns", "Default", "Value, ms", "With gradient", "Difference"]
    if options.what == "moves":
        header, rows = ["A sweep, ms", "Dense", "Sparse", "Default"], moves(options.data)
    elif options.what == "sparse":
        rows = compare(outbreaks(options.data), {"backend": "dense"}, {"backend": "sparse"})
    else:
        rows = compare(large(options.data), {"num_threads": 1}, {})
    print_table(header, list(rows))


if __name__ == "__main__":
    main()

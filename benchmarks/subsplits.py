"""Time building subsplit DAGs, and drawing from and scoring with them.

taskset -c 0 python benchmarks/subsplits.py
"""

import time
from functools import partial

import jax
import numpy as np
import numpyro
from jax import random

import numpyro_phylo as phylo


def unrelated(num_taxa, count):
    prior = phylo.UniformTree([f"t{i}" for i in range(num_taxa)])
    return jax.device_get(prior.sample(random.key(0), (count,)))


def similar(num_taxa, count):
    """Copies of one tree, each after n / 8 random interchanges."""
    base, rng, rows = unrelated(num_taxa, 1), np.random.default_rng(0), np.arange(count)
    parent, nodes = np.tile(base.parent, (count, 1)), np.arange(base.num_nodes)
    for _ in range(num_taxa // 8):
        node = rng.integers(num_taxa, base.num_branches, count)
        above = parent[rows, node]
        child = ((parent == node[:, None]) * rng.random(parent.shape)).argmax(1)
        sibling = ((parent == above[:, None]) & (nodes != node[:, None]) & (nodes > 0)).argmax(1)
        parent[rows, child], parent[rows, sibling] = above, node
    return phylo.Tree(parent, np.ones((count, base.num_branches)), base.taxa)


def timed(label, function):
    start = time.process_time()
    try:
        result = jax.block_until_ready(function())
    except ValueError:
        return print(f"  {label}: refused")
    print(f"  {label}: {time.process_time() - start:.3f} s")
    return result


def main() -> None:
    numpyro.enable_x64()
    sample = jax.jit(lambda dag: dag.sample(random.key(1), (100,)))
    score = jax.jit(lambda dag, trees: dag.log_prob(trees))
    for num_taxa, count in (64, 10_000), (1000, 1000):
        for make in similar, unrelated:
            print(f"{count} {make.__name__} trees of {num_taxa} taxa")
            build = partial(phylo.SubsplitDAG.from_trees, make(num_taxa, count), max_iterations=3)
            for estimator in "ccd0", "ccd1", "em", "sa":
                dag = timed(estimator, partial(build, estimator=estimator))
            for label in ("with compilation", "again") * (make is similar):
                draws = timed(f"100 draws, {label}", partial(sample, dag))
                timed(f"100 scores, {label}", partial(score, dag, draws))


if __name__ == "__main__":
    main()

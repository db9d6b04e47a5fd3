"""One timed search_dag, as `benchmarks.coverage` starts it. It pickles the DAG and how it grew."""

import pickle
import sys
import time
from pathlib import Path

import jax
import numpy as np
import numpyro

import numpyro_phylo as phylo
from benchmarks.cases import CASES
from numpyro_phylo.dag_pruning.graph import Graph
from numpyro_phylo.dag_search import interchanges

#: Each has a score, and says whether it starts from one tree in place of scouts.
SEARCHES = {
    "top": ("top", False),
    "generalized": ("generalized", False),
    "top-from-one": ("top", True),
    "generalized-from-one": ("generalized", True),
}
MOST_POINTS = 12


class Watched(interchanges.InterchangeSearch):
    """Notes when each round ended, and how many subsplits there were."""

    def rounds(self):
        Watched.last, self.history = self, [(time.time(), len(self.graph.nodes))]
        for _ in super().rounds():
            self.history.append((time.time(), len(self.graph.nodes)))
            yield

    def snapshots(self):
        pairs, picks = list(self.graph.nodes), np.linspace(0, len(self.history) - 1, MOST_POINTS)
        for when, size in (self.history[i] for i in np.unique(picks.astype(int))):
            graph = Graph.spanning(self.graph.taxa, dict.fromkeys(pairs[:size], 1.0))
            yield when, graph.to_dag(np.zeros(len(graph.edges)))


def parsimony_start(rng_key, alignment):
    from numpyro_phylo.dag_pruning.inputs import Problem
    from numpyro_phylo.dag_search.scouting import Scouting

    return Scouting(rng_key, alignment.taxa, Problem.of(alignment, phylo.JC69(), None, None)).tree


def main():
    data, name, search, seed, started, folder = sys.argv[1:]
    numpyro.enable_x64()
    interchanges.InterchangeSearch = Watched
    (alignment,), key = CASES[name].genes(Path(data)), jax.random.key(int(seed))
    score, is_from_one = SEARCHES[search]
    start = parsimony_start(key, alignment) if is_from_one else None
    dag = phylo.search_dag(alignment, phylo.JC69(), score=score, start=start, rng_key=key)
    points = [(time.time(), dag)]
    points = [(when - float(started), x) for when, x in [*Watched.last.snapshots(), *points]]
    Path(folder, "dags.pickle").write_bytes(pickle.dumps(points))


if __name__ == "__main__":
    main()

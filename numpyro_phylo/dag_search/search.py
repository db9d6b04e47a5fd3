"""The search as users see it."""

import warnings
from collections.abc import Iterable
from typing import Any, Literal

from jax import Array, random
from tqdm import tqdm

from numpyro_phylo.dag_pruning.graph import Graph
from numpyro_phylo.dag_pruning.inputs import Problem
from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.evolution.site_rates import SiteRates
from numpyro_phylo.evolution.substitution import SubstitutionModel
from numpyro_phylo.subsplits.dag import SubsplitDAG
from numpyro_phylo.trees.tree import Tree

# The default for each score.
_DEPTHS = {"top": 14.0, "generalized": 50.0}
_EDGE_LIMIT, _MEMORY_LIMIT = "max_edges", "its limit on memory"


def search_dag(
    alignment: Alignment,
    substitution: SubstitutionModel,
    site_rates: SiteRates | None = None,
    *,
    score: Literal["top", "generalized"] = "top",
    start: SubsplitDAG | Tree | Iterable[Tree] | None = None,
    depth: float | None = None,
    max_edges: int = 50_000,
    num_scouts: int = 50,
    rng_key: Array | None = None,
    progress_bar: bool = True,
) -> SubsplitDAG:
    """A DAG of unrooted trees that holds nearly all the posterior, as a support.

    Scouts find the peaks of the likelihood. Nearest-neighbour interchanges are then added, best
    first. The DAG's probabilities follow the scores, and are only a rough guide to the posterior's.

    :param substitution: a reversible model with known parameters.
    :param score: what ranks the interchanges: top pruning or generalized pruning.
    :param start: trees or a DAG to grow from, in place of what scouts find.
    :param depth: the search stops once no neighbour's log likelihood is this close to the best.
        By default 14, or 50 under generalized pruning.
    :param max_edges: it also stops at about this size, with a warning.
    :param num_scouts: more of them are less likely to miss a peak.
    :param rng_key: by default a fixed one, so that searches repeat.
    """
    from numpyro_phylo.dag_search.interchanges import InterchangeSearch  # Loads Numba.

    if score not in _DEPTHS:
        raise ValueError(f"score must be one of {[*_DEPTHS]}, found {score!r}.")
    depth = _DEPTHS[score] if depth is None else depth
    if not depth > 0:
        raise ValueError(f"depth must be positive, found {depth}.")
    for name, value in ("max_edges", max_edges), ("num_scouts", num_scouts):
        if not (value >= 1 and value % 1 == 0):
            raise ValueError(f"{name} must be a whole number from 1 up, found {value}.")
    max_edges, num_scouts = int(max_edges), int(num_scouts)
    if not isinstance(start, SubsplitDAG | None):
        start = SubsplitDAG.from_trees(start, estimator="ccd1")
    if start is not None and start.rooted:
        raise ValueError("search_dag is for unrooted trees, but start is a rooted DAG.")
    problem = Problem.of(alignment, substitution, site_rates, start)
    if len(alignment.taxa) < 3:
        raise InputError(f"A search needs at least three taxa, but {alignment.source} has fewer.")

    with tqdm(disable=None if progress_bar else True, leave=False) as bar:
        if start is None:
            key = random.key(0) if rng_key is None else rng_key
            graph, limit = _scouted(key, alignment.taxa, problem, num_scouts, max_edges, bar)
        else:
            graph, limit = Graph.spanning(start.taxa, Graph.of(start).weights), None
        search = InterchangeSearch(graph, problem, score == "top", depth, max_edges)
        bar.total = None
        bar.reset()
        bar.set_description("Edges", refresh=False)
        for _ in search.rounds():
            bar.set_postfix_str(f"best log likelihood {search.best:.1f}", refresh=False)
            bar.update(len(graph.edges) - bar.n)
    if search.is_full:
        limit = _EDGE_LIMIT if len(graph.edges) >= max_edges else _MEMORY_LIMIT
    if limit:
        warnings.warn(
            f"The search was cut short by {limit}, with {len(graph.edges):,} edges, so the DAG may "
            "miss much of the posterior. If no DAG can hold that, sample it with TreeNUTS.",
            stacklevel=2,
        )
    return search.dag()


def _scouted(
    rng_key: Array, taxa: tuple[str, ...], problem: Problem, count: int, max_edges: int, bar: Any
) -> tuple[Graph, str | None]:
    """The subsplits that scouts see most often, as many as leave the graph room to double.

    With the limit that kept the others out, if one did.
    """
    from numpyro_phylo.dag_pruning.scorer import most_nodes  # These load Numba.
    from numpyro_phylo.dag_search.scouting import Scouting

    room = most_nodes(problem, at_least=2 * len(taxa))
    bar.reset(count)
    bar.set_description("Scouts")
    scouting = Scouting(rng_key, taxa, problem)
    for _ in scouting.run(count):
        bar.update()
    last = Graph.of(SubsplitDAG.from_trees(scouting.tree, estimator="ccd1"))
    seen, limit = scouting.subsplits(), None
    while True:
        graph = Graph.spanning(taxa, last.weights | dict(seen))
        if not seen or (2 * len(graph.edges) < max_edges and 2 * len(graph.sides) < room):
            return graph, limit
        limit = _EDGE_LIMIT if 2 * len(graph.edges) >= max_edges else _MEMORY_LIMIT
        seen = seen[: len(seen) * 3 // 4]

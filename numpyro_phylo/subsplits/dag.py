"""The subsplit DAG as users see it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random
from jax.typing import ArrayLike

from numpyro_phylo.compiled.arrays import is_concrete
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.subsplits import estimators, summaries
from numpyro_phylo.subsplits.census import take_census
from numpyro_phylo.subsplits.edges import Edge, Edges, named
from numpyro_phylo.subsplits.lookup import Lookup
from numpyro_phylo.subsplits.rooting import add_root, drop_root, rooted_parents
from numpyro_phylo.subsplits.tables import Tables
from numpyro_phylo.trees.tree import Tree, stack_trees

Estimator = Literal["ccd0", "ccd1", "ccd2", "sa", "em"]


@dataclass(frozen=True, eq=False, repr=False)
class Support:
    """All of a DAG but its probabilities. To JAX it is static, and known by its identity."""

    taxa: tuple[str, ...]
    tables: Tables
    rooted: bool
    all_rootings: bool  # If not, an unrooted tree has its root beside the first taxon.

    @cached_property
    def lookup(self) -> Lookup:
        with jax.ensure_compile_time_eval():  # A cached tracer would outlive its trace.
            return jax.tree.map(jnp.asarray, Lookup.of(self.tables))

    @cached_property
    def edges(self) -> Edges:
        return Edges.of(self.tables, self.rooted)

    def draw(self, key: Array, logits: Any, num_draws: int) -> Array:
        """Parent arrays of 2n - 1 nodes. An unrooted tree has its root beside the first taxon."""
        from numpyro_phylo.subsplits.sampling import draw  # Loads Numba.

        return draw(key, self.lookup, self.checked(logits), num_draws, len(self.taxa), self.rooted)

    def score(self, logits: Any, parents: Any, is_normalised: bool) -> Any:
        """The `Scores` of such arrays."""
        from numpyro_phylo.subsplits.scoring import Options, score  # Loads Numba.

        options = Options(self.all_rootings, is_normalised)
        return score(self.lookup, self.checked(logits), parents, options)

    def checked(self, logits: Any) -> Array:
        logits, shape = jnp.asarray(logits, float), self.tables.context.shape
        if logits.shape != shape:
            raise ValueError(f"Expected logits of shape {shape}, found {logits.shape}.")
        return logits


@jax.tree_util.register_pytree_node_class
class SubsplitDAG:
    """A distribution over the binary topologies that can be put together from a sample's parts.

    Build one with `from_trees`. It is a pytree whose one leaf is `log_probs`, the log probability
    of each choice given its context.

    >>> from numpyro_phylo import parse_newick
    >>> trees = map(parse_newick, ["((a,b),c,(d,(e,f)));", "((a,c),b,(e,(d,f)));"])
    >>> dag = SubsplitDAG.from_trees(trees, weights=[3, 1])
    >>> dag.num_topologies()
    4
    >>> round(dag.split_probabilities()[frozenset("ef")], 4)
    0.75
    """

    def __init__(self, support: Support, log_probs: Any) -> None:
        self.support, self.log_probs = support, log_probs

    @classmethod
    def from_trees(
        cls,
        trees: Tree | Iterable[Tree],
        weights: ArrayLike | None = None,
        *,
        estimator: Estimator = "sa",
        rooted: bool = False,
        alpha: float = 0.0,
        max_iterations: int = 200,
        tolerance: float = 1e-5,
    ) -> SubsplitDAG:
        """Estimate the distribution that some binary trees came from.

        :param trees: a tree, a batch of any shape, or a sequence of trees on the same taxa.
        :param weights: one for each tree, on any scale. A tree of weight zero is left out.
        :param estimator: "ccd0", "ccd1" or "ccd2", which root unrooted trees on the first taxon, or
            the SBN that sums over all rootings, by simple average ("sa") or by "em". For rooted
            trees, the last two are "ccd2".
        :param rooted: whether the roots count.
        :param alpha: for EM, the weight of the simple average's counts against the sample's.
        :param max_iterations: the most steps of EM.
        :param tolerance: EM stops once a step gains less than this, in nats for each tree.
        """
        if estimator not in get_args(Estimator):
            raise ValueError(f"estimator must be in {get_args(Estimator)}, found {estimator!r}.")
        if not 0 <= alpha < math.inf or (alpha and estimator != "em"):
            raise ValueError(f'alpha must be 0, or positive with estimator="em". Found {alpha}.')
        batch = stack_trees(trees)
        if not len(batch) or len(batch.taxa) < 2:
            raise InputError(f"Expected at least one tree of at least two taxa, found {batch!r}.")
        shares = _shares(weights, len(batch))
        parent = rooted_parents(batch, keep_root=rooted)
        by_sister = estimator not in ("ccd0", "ccd1")
        all_rootings = estimator in ("sa", "em") and not rooted
        census = take_census(parent[shares > 0], shares[shares > 0], by_sister, all_rootings)

        tables = census.tables
        if estimator == "ccd0":
            tables, log_probs = estimators.ccd0(census)
        elif not all_rootings:
            log_probs = estimators.frequencies(census)
        elif estimator == "sa":
            log_probs = estimators.simple_average(census)
        else:
            log_probs = estimators.expectation_maximisation(
                census, alpha, max_iterations, tolerance
            )
        return cls(Support(batch.taxa, tables, rooted, all_rootings), log_probs)

    def tree_flatten(self) -> tuple[tuple[Any], Support]:
        return (self.log_probs,), self.support

    @classmethod
    def tree_unflatten(cls, support: Support, leaves: tuple[Any]) -> SubsplitDAG:
        return cls(support, *leaves)

    @property
    def taxa(self) -> tuple[str, ...]:
        return self.support.taxa

    @property
    def rooted(self) -> bool:
        return self.support.rooted

    @property
    def num_edges(self) -> int:
        """How many branch lengths it takes to give one to every branch of every tree."""
        return len(self.support.edges.keys)

    def edges(self) -> list[Edge]:
        """The edges that those lengths belong to, in their order."""
        return named(self.support.edges.keys, self.taxa)

    def __repr__(self) -> str:
        kind, num_choices = (
            "rooted" if self.rooted else "unrooted",
            len(self.support.tables.context),
        )
        return f"SubsplitDAG({len(self.taxa)} taxa, {kind}, {num_choices} choices)"

    # These three can be traced.

    def with_logits(self, logits: ArrayLike) -> SubsplitDAG:
        """The same DAG, with the softmax of these in each context as its probabilities."""
        context, logits = self.support.tables.context, self.support.checked(logits)
        return SubsplitDAG(self.support, _log_softmax(logits, context))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Tree:
        """Topologies, whose node numbers depend on nothing else. Their lengths are NaN."""
        parent = self.support.draw(key, self.log_probs, math.prod(sample_shape))
        parent = parent if self.rooted else drop_root(parent)
        parent = parent.reshape(*sample_shape, parent.shape[-1])
        return Tree(parent, jnp.full((*sample_shape, parent.shape[-1] - 1), jnp.nan), self.taxa)

    def log_prob(self, trees: Tree | Iterable[Tree]) -> Array:
        """The log probability of each topology, which is -inf outside the DAG."""
        trees = trees if isinstance(trees, Tree) else stack_trees(trees)
        trees = trees.with_taxa(self.taxa, "the DAG")
        if is_concrete(trees.parent):
            parents: Any = rooted_parents(trees, keep_root=self.rooted)
        elif trees.num_nodes == 2 * len(self.taxa) - 2 + self.rooted:
            parents = trees.parent.reshape(-1, trees.num_nodes)
            parents = parents if self.rooted else jax.vmap(add_root)(parents)
        else:
            raise InputError(
                f"Traced trees must be binary and {'rooted' if self.rooted else 'unrooted'}, as "
                f"this DAG's are, but these have {trees.num_nodes} nodes on {len(self.taxa)} taxa."
            )
        scores = self.support.score(self.log_probs, parents, is_normalised=True)
        return scores.log_probs.reshape(trees.batch_shape)

    # The rest are exact summaries, in NumPy.

    def num_topologies(self) -> int:
        """How many distinct topologies the DAG holds."""
        return summaries.count_topologies(self.support.tables, self.support.all_rootings)

    def most_probable_tree(self) -> Tree:
        """The topology of highest probability, or one of those that tie. Its lengths are NaN."""
        self._refuse_rootings("most probable tree", "take the best of many draws by log_prob")
        log_probs = np.full(len(self.log_probs), -np.inf)
        log_probs[summaries.best_choices(*self._known())] = 0.0
        return jax.device_get(SubsplitDAG(self.support, log_probs).sample(random.key(0)))

    def entropy(self) -> float:
        """The entropy of the topology, in nats."""
        self._refuse_rootings("entropy", "estimate it as -log_prob(draws).mean()")
        return summaries.entropy(*self._known())

    def splits(self) -> set[frozenset[str]]:
        """The non-trivial splits of the DAG's trees, each as its side without the first taxon."""
        return set(self.split_probabilities())

    def split_probabilities(self, min_probability: float = 0.0) -> dict[frozenset[str], float]:
        """The probability of each non-trivial split, in the form of `split_frequencies`."""
        found = self._named(*summaries.split_probabilities(*self._known()), min_probability)
        first, everything = self.taxa[0], frozenset(self.taxa)
        return {everything - side if first in side else side: p for side, p in found.items()}

    def clade_probabilities(self, min_probability: float = 0.0) -> dict[frozenset[str], float]:
        """The probability of each non-trivial clade of rooted trees, most probable first."""
        if not self.rooted:
            raise ValueError("Unrooted trees have no clades. Use split_probabilities.")
        return self._named(*summaries.clade_probabilities(*self._known()), min_probability)

    def _known(self) -> tuple[Tables, np.ndarray]:
        return self.support.tables, np.asarray(self.log_probs, float)

    def _named(
        self, clades: np.ndarray, probabilities: np.ndarray, least: float
    ) -> dict[frozenset[str], float]:
        if not 0 <= least <= 1:
            raise ValueError(f"min_probability must be from 0 to 1, found {least}.")
        # Rounding must not drop a split that is exactly at the bound, such as a certain one at 1.
        (kept,) = np.nonzero(probabilities >= least * (1 - 1e-9))
        kept = kept[np.argsort(-probabilities[kept], kind="stable")]
        names, members = np.array(self.taxa, object), self.support.tables.members(clades[kept])
        sets = (frozenset(names[taxa].tolist()) for taxa in members)
        return dict(zip(sets, np.minimum(probabilities[kept], 1.0).tolist(), strict=True))

    def _refuse_rootings(self, wanted: str, otherwise: str) -> None:
        if self.support.all_rootings:
            raise ValueError(
                f"An unrooted SBN sums over rootings, so no recursion gives its {wanted}. Build "
                f'the DAG with estimator="ccd0", "ccd1" or "ccd2", or {otherwise}.'
            )


def _shares(weights: ArrayLike | None, num_trees: int) -> np.ndarray:
    values = np.ones(num_trees) if weights is None else np.asarray(weights, float).ravel()
    if len(values) != num_trees:
        raise ValueError(f"Expected a weight for each of {num_trees} trees, found {len(values)}.")
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError(
            "Weights must be finite, not negative and not all zero, but they run from "
            f"{values.min()} to {values.max()}."
        )
    values = values / values.max()
    return values / values.sum()


@jax.jit
def _log_softmax(logits: Array, context: Array) -> Array:
    row = context - context[0]  # There are no more rows than choices.
    logits -= jax.ops.segment_max(jax.lax.stop_gradient(logits), row, len(row))[row]
    return logits - jnp.log(jax.ops.segment_sum(jnp.exp(logits), row, len(row))[row])

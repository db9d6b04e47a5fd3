"""The guide's distribution of one tree: a subsplit Bayesian network, and fields on its nodes."""

import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random

from numpyro_phylo.subsplits.dag import SubsplitDAG
from numpyro_phylo.subsplits.rooting import add_root, drop_root
from numpyro_phylo.target.model import Values
from numpyro_phylo.trees.traversal import canonical_numbering, hung_beside, shuffled_numbering
from numpyro_phylo.trees.tree import Tree
from numpyro_phylo.vi.fields import Field, Places
from numpyro_phylo.vi.moments import fit_field

# Subsplits that were seen less often than this share one row.
_FEWEST_SIGHTINGS = 5


class TreeFactor:
    """Its parameters are a dict, with the logits and what each field has learnt.

    :param taxa: in the model's order, which need not be the DAG's.
    :param nodes: for each site that is a field, the nodes of its numbers.
    """

    def __init__(self, dag: SubsplitDAG, taxa: tuple[str, ...], nodes: Values) -> None:
        self.dag, self.taxa, self.nodes = dag, taxa, nodes
        self._starts: Values = {}

    def start_from(self, parents: np.ndarray, position: Values, others: np.ndarray) -> Values:
        """Set the fields by some draws within the DAG, and return the first parameters."""
        rooted, stand_ins = jax.jit(jax.vmap(self._as_in_dag))(parents)
        scores, tables = self._score(self.dag.log_probs, rooted), self.dag.support.tables
        inner = np.asarray(scores.subsplits)[:, len(self.taxa) :].ravel()
        is_common = np.bincount(inner, minlength=len(tables.subsplits)) >= _FEWEST_SIGHTINGS
        is_seen = np.arange(len(tables.sizes)) < len(self.taxa)
        is_seen[np.asarray(self.dag.support.lookup.whole)[inner]] = True
        self._clade_rows = (is_seen * is_seen.cumsum()).astype(np.int32)
        # A subsplit has three rows: its own, and one for each side. A tip takes those of the rare.
        self._rare_rows = int(is_seen.sum()) + 1
        self._subsplit_rows = (self._rare_rows + 3 * is_common * is_common.cumsum()).astype("i4")
        num_rows = self._rare_rows + 3 * (int(is_common.sum()) + 1)

        places = jax.jit(jax.vmap(self._places))(rooted, stand_ins, scores)
        for name, each in places.items():
            self._starts[name] = fit_field(position[name], np.asarray(each.rows), num_rows, others)
        arrays = jax.tree.leaves((self.dag, self._starts))
        digest = zlib.crc32(b"".join(np.asarray(x).tobytes() for x in arrays))
        #: No other guide's parameters have it.
        self.logits_key = f"logits_{digest:08x}"
        return {self.logits_key: self.dag.log_probs} | jax.tree.map(np.zeros_like, self._starts)

    def draw(self, rng_key: Array, params: Values, num_draws: int) -> tuple[Array, Array, Values]:
        """Parent arrays, their log probabilities, and the `Places` of each field."""
        rooted = self.dag.support.draw(rng_key, params[self.logits_key], num_draws)
        if self.dag.rooted or self.taxa != self.dag.taxa:
            keys = random.split(random.fold_in(rng_key, 1), num_draws)
            parents = jax.vmap(self._as_in_model)(keys, rooted)
            return parents, *self.locate(params, parents)
        scores = self._score(params[self.logits_key], rooted)
        stand_ins = np.r_[rooted.shape[1] - 2, 1 : rooted.shape[1] - 2]
        places = jax.vmap(self._places, (0, None, 0))(rooted, stand_ins, scores)
        return drop_root(rooted), scores.log_probs, places

    def locate(self, params: Values, parents: Array) -> tuple[Array, Values]:
        """The log probabilities and `Places` of given topologies."""
        rooted, stand_ins = jax.vmap(self._as_in_dag)(parents)
        scores = self._score(params[self.logits_key], rooted)
        return scores.log_probs, jax.vmap(self._places)(rooted, stand_ins, scores)

    def fitted(self, params: Values) -> SubsplitDAG:
        return self.dag.with_logits(params[self.logits_key])

    def fields(self, params: Values, places: Values) -> dict[str, Field]:
        """On one topology."""
        return {k: Field.at(each, self._starts[k], params[k]) for k, each in places.items()}

    def _as_in_model(self, rng_key: Array, rooted: Array) -> Array:
        parent = rooted if self.dag.rooted else drop_root(rooted)
        tree = Tree(parent, jnp.zeros(len(parent) - 1), self.dag.taxa).with_taxa(self.taxa)
        if self.dag.rooted:  # As in the prior, every numbering of its inner nodes is as likely.
            return shuffled_numbering(rng_key, tree.parent)[0]
        if len(parent) == 2:
            return parent
        return canonical_numbering(*hung_beside(0, tree.parent, tree.branch_lengths))[0]

    def _as_in_dag(self, parent: Array) -> tuple[Array, Array]:
        """The rooted parent array, and for each given node the one that has its branch there."""
        if len(parent) == 2:
            return jnp.array([2, 2, -1], np.int32), jnp.array([1])
        tree = Tree(parent, jnp.arange(len(parent) - 1), self.taxa).with_taxa(self.dag.taxa)
        if self.dag.rooted:
            return tree.parent, jnp.append(tree.branch_lengths.argsort(), len(parent) - 1)
        parent, labels = hung_beside(0, tree.parent, tree.branch_lengths)
        return add_root(parent), labels.at[parent[0]].set(labels[0]).at[0].set(np.inf).argsort()

    def _score(self, logits: Array, rooted: Array) -> Any:
        return self.dag.support.score(logits, rooted, is_normalised=False)

    def _places(self, parent: Array, stand_ins: Array, scores: Any) -> dict[str, Places]:
        _, subsplit, children = scores
        every = np.arange(len(parent), dtype=np.int32)
        is_tip, first = every < len(self.taxa), children[parent, 0]
        clade = jnp.where(is_tip, every, self.dag.support.lookup.whole[subsplit])
        own = jnp.where(is_tip, self._rare_rows, jnp.asarray(self._subsplit_rows)[subsplit])
        is_second = (parent >= 0) & (first != every)
        side = jnp.where(parent < 0, self._rare_rows, own[parent] + 1 + is_second)
        rows = jnp.stack([jnp.asarray(self._clade_rows)[clade], own, side], axis=1)
        places, sibling = {}, jnp.where(is_second, first, -1)
        for name, given in self.nodes.items():
            nodes, slots = stand_ins[given], np.arange(len(given), dtype=np.int32)
            slot_of = jnp.full(len(parent) + 1, len(nodes), np.int32).at[nodes].set(slots)
            places[name] = Places(rows[nodes], slot_of[parent[nodes]], slot_of[sibling[nodes]])
        return places

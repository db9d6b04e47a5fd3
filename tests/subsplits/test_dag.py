import pickle

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import random
from numpy.testing import assert_allclose, assert_array_equal

import numpyro_phylo as phylo
from numpyro_phylo.subsplits.keys import KeyIndex
from tests import reference
from tests.reference import names, random_tree

from_trees = phylo.SubsplitDAG.from_trees
TREES = phylo.stack_trees(random_tree(np.random.default_rng(i), 6) for i in range(12))
WEIGHTS = np.arange(1, 13)
DAG = from_trees(TREES, WEIGHTS)


@pytest.mark.parametrize(("estimator", "rooted"), [("sa", False), ("ccd0", True)])
def test_draws_match_scores_and_each_topology_has_one_numbering(estimator, rooted):
    dag = from_trees(TREES, WEIGHTS, estimator=estimator, rooted=rooted)
    draws = dag.sample(random.key(0), (40_000,))
    _, first, counts = np.unique(draws.parent, axis=0, return_index=True, return_counts=True)
    assert len(first) == dag.num_topologies() > len(TREES)
    reference.assert_frequencies(counts, np.exp(dag.log_prob(draws[first])))
    if not rooted:
        for tree in draws[first]:
            assert_array_equal(tree.parent, phylo.unrooted(tree, binary=True).parent)


def test_traced_trees_may_hang_anywhere_and_list_their_taxa_in_any_order():
    texts = [
        "(((t0,t1),t2),t3,(t4,t5));",
        "(t0,t1,(t2,(t3,(t4,t5))));",
        "(t4,t5,(t3,(t2,(t0,t1))));",
    ]
    trees = phylo.stack_trees(map(phylo.parse_newick, texts))
    dag = from_trees([trees[0], TREES])
    traced = jax.jit(jax.vmap(lambda dag, tree: dag.log_prob(tree), (None, 0)))
    found = traced(dag, trees.with_taxa(names(6)[::-1]))
    assert np.isfinite(found).all()
    assert_allclose(found, dag.log_prob(trees)[1])


def test_gradients_are_right_inside_the_support_and_zero_outside():
    dag = from_trees(TREES[:3])
    logits = np.random.default_rng(0).normal(size=len(dag.log_probs))
    reference.assert_gradient(lambda x: dag.with_logits(x).log_prob(TREES[:3]).sum(), logits)
    value, gradient = jax.jit(jax.value_and_grad(lambda dag: dag.log_prob(TREES[5])))(dag)
    assert value == -np.inf and not gradient.log_probs.any()


def test_logits_are_normalised_in_each_context():
    shifts = 1000.0 * DAG.support.tables.context
    assert_allclose(DAG.with_logits(DAG.log_probs + shifts).log_probs, DAG.log_probs, atol=1e-9)


@given(st.integers(0, 2**32), st.integers(3, 90), st.sampled_from(["ccd1", "ccd2", "sa"]))
def test_split_probabilities_are_the_frequencies_of_the_sample(seed, num_taxa, estimator):
    rng = np.random.default_rng(seed)
    # Nodes of one child, even at the root, and the padding that they cause.
    trees = [random_tree(rng, num_taxa, (1, 2, 2, 2)) for _ in range(4)]
    top = trees[0].num_nodes
    trees.append(reference.tree_of([*trees[0].parent[:-1], top, top + 1, -1], num_taxa))
    dag = from_trees(trees, estimator=estimator, rooted=bool(seed % 2))
    for least in (0.0, 0.4):
        expected = phylo.split_frequencies(trees, least)
        assert dag.split_probabilities(least) == pytest.approx(expected)


def test_counts_outgrow_floats_and_depth_outgrows_the_stack():
    def ladder(shape):
        triples = (shape.format(*(f"{x}{i}" for x in "abc")) for i in range(1100))
        return phylo.parse_newick("(" * 1100 + "A" + "".join(f",{t})" for t in triples) + ";")

    dag = from_trees([ladder("(({},{}),{})"), ladder("({},({},{}))")], estimator="ccd1")
    assert dag.num_topologies() == 2**1100
    assert_allclose(dag.log_prob(dag.sample(random.key(0))), -1100 * np.log(2))
    assert_allclose(dag.entropy(), 1100 * np.log(2))


def test_the_program_does_not_grow_with_the_taxa():
    def size(num_taxa):
        dag = from_trees(random_tree(np.random.default_rng(0), num_taxa))
        program = jax.make_jaxpr(lambda dag, key: dag.log_prob(dag.sample(key)))
        return str(program(dag, random.key(0))).count(" = ")

    assert size(300) < 1.05 * size(10)


def test_two_taxa():
    dag = from_trees(phylo.parse_newick("(a,b);"))
    tree, log_prob = jax.jit(lambda key: (t := dag.sample(key), dag.log_prob(t)))(random.key(0))
    assert tree.parent.tolist() == [1, -1] and log_prob == 0


def test_an_empty_batch_has_no_scores():
    assert jax.eval_shape(lambda: DAG.log_prob(TREES[:0])).shape == (0,)


def test_a_dag_can_be_pickled():
    assert pickle.loads(pickle.dumps(DAG)).split_probabilities() == DAG.split_probabilities()


def test_keys_that_share_a_bucket_stay_apart():
    keys = np.array([[7, 0, 0, last] for last in range(9)], np.uint32)
    assert KeyIndex.of(keys[:8]).find(keys).tolist() == [*range(8), -1]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (DAG.entropy, 'sums over rootings.*"ccd2", or estimate'),
        (DAG.most_probable_tree, 'sums over rootings.*"ccd2", or take'),
        (DAG.clade_probabilities, "Use split_probabilities"),
        (lambda: DAG.split_probabilities(5), "from 0 to 1"),
        (lambda: DAG.with_logits([0.0]), "logits of shape"),
        (lambda: DAG.log_prob(reference.quartet()), "Only in the DAG: 't4'"),
        (lambda: jax.jit(DAG.log_prob)(TREES), "binary and unrooted"),
        (lambda: from_trees([]), "at least one tree"),
        (lambda: from_trees(TREES[:0]), "at least one tree"),
        (lambda: from_trees(TREES, [1, 2]), "each of 12 trees, found 2"),
        (lambda: from_trees(TREES, WEIGHTS - 2), "from -1.0 to 10.0"),
        (lambda: from_trees(TREES, WEIGHTS * np.nan), "finite"),
        (lambda: from_trees(TREES, estimator="ccd3"), "estimator must be"),
        (lambda: from_trees(TREES, alpha=0.1), 'estimator="em"'),
        (lambda: from_trees(reference.quartet(), rooted=True), "use rooted=False"),
        (lambda: from_trees([TREES[0], reference.tree_of([6] * 6 + [-1], 6)]), "tree 2 .*polytomy"),
        (lambda: from_trees(reference.tree_of([5, 3, 4, 4, 3, -1], 3)), "not a tree"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()

import functools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import numpyro_phylo as phylo
from numpyro_phylo.subsplits import census, expansion
from tests.subsplits import by_enumeration as slow

from_trees = phylo.SubsplitDAG.from_trees


def parse(*texts):
    return phylo.stack_trees(phylo.parse_newick(text + ";") for text in texts)


ROOTED = parse(
    "((((A,B),C),D),E)",
    "((A,(B,C)),(D,E))",
    "(A,(B,(C,(D,E))))",
    "(((A,B),C),(D,E))",
    "(((A,(B,C)),D),E)",
    "((A,B),(C,(D,E)))",
    "(A,((B,C),(D,E)))",
)
UNROOTED = parse(
    "((A,B),C,(D,(E,F)))", "((A,C),B,(E,(D,F)))", "((A,B),C,(E,(D,F)))", "((A,C),B,(D,(E,F)))"
)


@pytest.mark.parametrize(
    ("estimator", "expected", "entropy"),
    [
        ("ccd0", [15 / 56, 5 / 28, 1 / 56, 15 / 56, 5 / 28, 3 / 56, 1 / 28], 1.668649),
        ("ccd1", [3 / 10, 2 / 15, 1 / 6, 1 / 5, 1 / 5, 0, 0], 1.572247),
        ("ccd2", [1 / 2, 1 / 3, 1 / 6, 0, 0, 0, 0], 1.011404),
    ],
)
def test_a_worked_rooted_example(estimator, expected, entropy):
    dag = from_trees(ROOTED[np.array([0, 1, 0, 2, 1, 0])], estimator=estimator, rooted=True)
    assert_allclose(np.exp(dag.log_prob(ROOTED)), expected)
    assert_allclose(dag.entropy(), entropy, atol=1e-6)
    assert dag.num_topologies() == np.count_nonzero(expected)


def test_a_worked_unrooted_example():
    def fitted(**options):
        return np.exp(from_trees(UNROOTED, [3, 1, 0, 0], **options).log_prob(UNROOTED))

    assert_allclose(fitted(), np.array([35, 11, 1, 1]) / 48)
    assert_allclose(fitted(estimator="em", max_iterations=1)[:2], [0.743223, 0.243223], atol=1e-6)
    assert_allclose(fitted(estimator="em", tolerance=0), [0.75, 0.25, 0, 0], atol=1e-9)
    assert_allclose(fitted(estimator="em"), [0.75, 0.25, 0, 0], atol=1e-4)


@functools.cache
def everything(num_taxa, rooted):
    nested = slow.all_trees(tuple("abcdefg"[:num_taxa]), rooted)
    return nested, slow.as_trees(nested)


def fit_both(picks, num_taxa, estimator, rooted, alpha=0.0, num_steps=0):
    """The DAG of some weighted trees, given with any root, and what it should give every tree."""
    nested = everything(num_taxa, rooted)[0]
    sample = [nested[number % len(nested)] for number, _ in picks]
    weights = np.array([weight for _, weight in picks])
    shown = sample
    if not rooted:
        shown = [
            sorted(slow.rootings(tree), key=slow.newick)[(number + i) % (2 * num_taxa - 3)]
            for i, (tree, (number, _)) in enumerate(zip(sample, picks, strict=True))
        ]
    options = {"estimator": estimator, "alpha": alpha, "max_iterations": num_steps, "tolerance": -1}
    dag = from_trees(slow.as_trees(shown), weights, rooted=rooted, **options)
    weighted = list(zip(sample, weights / weights.sum(), strict=True))
    return dag, np.array(slow.probabilities(weighted, nested, estimator, rooted, alpha, num_steps))


def expected_shares(nested, probabilities, parts):
    shares = Counter()
    for tree, probability in zip(nested, probabilities, strict=True):
        if probability:
            shares.update(dict.fromkeys(parts(tree), probability))
    return pytest.approx(dict(shares))


@pytest.mark.parametrize("estimator", ["ccd0", "ccd1", "ccd2", "sa"])
@pytest.mark.parametrize(("rooted", "most_taxa"), [(True, 6), (False, 7)])
@settings(max_examples=12)
@given(st.lists(st.tuples(st.integers(0, 944), st.floats(0.01, 9)), min_size=1), st.integers(0, 4))
def test_summaries_agree_with_enumeration(estimator, rooted, most_taxa, picks, fewer):
    dag, expected = fit_both(picks, most_taxa - fewer, estimator, rooted)
    nested = everything(most_taxa - fewer, rooted)[0]
    assert dag.num_topologies() == np.count_nonzero(expected)
    found = dag.split_probabilities()
    assert found == expected_shares(nested, expected, slow.splits)
    assert dag.splits() == set(found)
    assert list(found.values()) == sorted(found.values(), reverse=True)
    if rooted:
        assert dag.clade_probabilities() == expected_shares(nested, expected, slow.clades)
    if rooted or estimator != "sa":
        possible = expected[expected > 0]
        assert_allclose(dag.entropy(), -possible @ np.log(possible), atol=1e-12)


@pytest.mark.parametrize(
    ("num_taxa", "estimator", "rooted", "options"),
    [
        (5, "ccd0", True, ()),
        (5, "sa", False, ()),
        (6, "ccd2", True, ()),
        (6, "ccd1", False, ()),
        (6, "sa", False, ()),
        (7, "em", False, (0.3, 3)),
    ],
)
def test_every_tree_has_its_probability(num_taxa, estimator, rooted, options, monkeypatch):
    monkeypatch.setattr(census, "_NODES_AT_ONCE", 40)
    monkeypatch.setattr(expansion, "_PAIRS_AT_ONCE", 10)
    rng = np.random.default_rng(num_taxa)
    picks = [(rng.integers(945), rng.random()) for _ in range(4 * 3 ** (num_taxa - 5) + 1)]
    dag, expected = fit_both(picks, num_taxa, estimator, rooted, *options)
    found = np.exp(dag.log_prob(everything(num_taxa, rooted)[1]))
    assert_allclose(found, expected, rtol=1e-9)
    assert_allclose(found.sum(), 1)
    assert 3 < dag.num_topologies() == np.count_nonzero(found) < len(found)


def test_the_most_probable_tree_is_not_the_greedy_one():
    # Most trees put E at the root, but they divide the rest in three ways.
    trees = parse(
        "(((A,B),(C,D)),E)", "(((A,C),(B,D)),E)", "(((A,D),(B,C)),E)", "(A,(B,(C,(D,E))))"
    )
    best = from_trees(trees, [2, 2, 2, 3], estimator="ccd1", rooted=True).most_probable_tree()
    only = from_trees(best, rooted=True).clade_probabilities()
    assert set(only) == set(map(frozenset, ["DE", "CDE", "BCDE"]))


def test_ccd0_refuses_too_many_clades(monkeypatch):
    monkeypatch.setattr(expansion, "MAX_PAIRS", 5)
    with pytest.raises(ValueError, match=r"the limit is 5\. Use fewer trees"):
        from_trees(UNROOTED, estimator="ccd0")

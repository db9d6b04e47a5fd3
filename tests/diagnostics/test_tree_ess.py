import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import numpyro_phylo as phylo
from numpyro_phylo.diagnostics import distances, tree_ess
from numpyro_phylo.trees.splits import Splits
from tests import reference
from tests.reference import sticky_chain

METHODS = ["frechet", "median_pseudo", "min_pseudo"]
QUARTETS = phylo.stack_trees(
    map(phylo.parse_newick, ["(a,b,(c,d));", "(a,c,(b,d));", "(a,d,(b,c));"])
)


def random_trees(rng, num_trees, num_taxa, group_sizes=(2,)):
    trees = (reference.random_tree(rng, num_taxa, group_sizes) for _ in range(num_trees))
    return phylo.stack_trees(trees)


def slow_ess(correlation, n):
    pairs = []
    for lag in range(0, n - 6, 2):
        pair = correlation(lag) + correlation(lag + 1)
        if pair < 0:
            break
        pairs.append(min([pair, *pairs]))
    time = 2 * sum(pairs) - 1
    return n / time if time > 1e-9 else n


def slow_sizes(chain):
    splits, n = [set(reference.splits(tree)) for tree in chain], len(chain)
    d = np.array([[len(one ^ other) for other in splits] for one in splits])
    if not d.any():
        return [1, 1, 1]

    def frechet(s):
        a, b = (
            (part**2).sum() / (2 * (n - s) * (n - s - 1))
            for part in (d[: n - s, : n - s], d[s:, s:])
        )
        return (a + b - (d.diagonal(s) ** 2).mean()) / (2 * np.sqrt(a * b)) if a * b else 1

    rows = d - d.mean(axis=1, keepdims=True)
    pseudo = [slow_ess(lambda s, x=x: x[: n - s] @ x[s:] / (x @ x), n) for x in rows]
    return [slow_ess(frechet, n), np.median(pseudo), min(pseudo)]


def test_a_worked_example():
    chain = QUARTETS[np.array([*"11112222111333311122"], int) - 1]
    found = tree_ess._frechet_correlations(distances.Distances(Splits(chain), slice(None)))
    assert_allclose(found[:4], [1, 0.598310, 0.150120, -0.230895], atol=1e-6)
    assert_allclose(phylo.tree_ess(chain), 9.104900, atol=1e-6)


@given(st.integers(0, 2**32), st.integers(4, 12), st.integers(7, 60), st.sampled_from([0, 99]))
def test_agrees_with_the_matrix_of_distances(seed, num_taxa, num_draws, max_stored):
    rng = np.random.default_rng(seed)
    trees = random_trees(rng, rng.integers(2, 20), num_taxa, (1, 2, 2, 2, 3))
    chain = sticky_chain(rng, trees, num_draws, rng.random())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distances, "MAX_STORED", max_stored)
        patch.setattr(distances, "_DISTANCES_AT_ONCE", 150)
        assert_allclose([phylo.tree_ess(chain, method) for method in METHODS], slow_sizes(chain))


@pytest.mark.parametrize(("method", "least"), list(zip(METHODS, [100, 100, 60], strict=True)))
def test_chains_of_known_size(method, least):
    rng = np.random.default_rng(0)
    sizes = [phylo.tree_ess(sticky_chain(rng, QUARTETS, 1000, 0.8), method) for _ in range(20)]
    assert least < np.mean(sizes) < 125  # 1000 × 0.2 / 1.8 is 111.
    assert 8 < np.std(sizes) < 25


@pytest.mark.parametrize("keep", [0.0, 0.8, 0.99])
def test_fewer_lags_and_references_change_little(keep, monkeypatch):
    rng = np.random.default_rng(0)
    chain = sticky_chain(rng, random_trees(rng, 400, 8), 3000, keep)
    exact = [phylo.tree_ess(chain, method) for method in METHODS]
    monkeypatch.setattr(tree_ess, "MAX_EXACT_DRAWS", 100)
    found = [phylo.tree_ess(chain, method) for method in METHODS]
    assert found[0] != exact[0]
    assert_allclose(found[:2], exact[:2], rtol=0.03)
    assert 0.999 * exact[2] <= found[2] < 1.1 * exact[2]


@pytest.mark.parametrize("method", METHODS)
def test_a_long_chain_is_not_thinned(method):
    chain = sticky_chain(np.random.default_rng(0), QUARTETS, 100_000, 0.5)
    assert_allclose(phylo.tree_ess(chain, method), 100_000 / 3, rtol=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_chains_add_up_and_one_that_stays_put_counts_once(method):
    draws = np.stack([np.random.default_rng(0).integers(3, size=50), np.zeros(50, int)])
    chains = QUARTETS[draws]
    assert phylo.tree_ess(chains, method) == phylo.tree_ess(list(chains[0]), method) + 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((QUARTETS,), r"at least 7 draws, found \(3,\)"),
        ((QUARTETS[0],), r"found \(\)"),
        ((QUARTETS[np.zeros((2, 2, 9), int)],), r"\(chains, draws\)"),
        (([QUARTETS] * 9,), "found \\(9, 3\\)"),
        ((QUARTETS, "bulk"), "method must be"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        phylo.tree_ess(*arguments)


def test_dated_trees_differ_by_their_roots():
    texts = "((a:1,b:1):1,c:2);", "((a:1,c:1):1,b:2);"
    trees = phylo.dated(phylo.stack_trees(map(phylo.parse_newick, texts)))
    chain = sticky_chain(np.random.default_rng(0), trees, 1000, 0.0)
    assert phylo.tree_ess(chain) > 800
    assert phylo.tree_ess(chain, rooted=False) == 1

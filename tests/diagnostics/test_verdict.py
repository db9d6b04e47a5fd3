import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.diagnostics import split_gelman_rubin
from scipy import stats

import numpyro_phylo as phylo
from numpyro_phylo.diagnostics.traces import scalar_traces
from numpyro_phylo.diagnostics.tree_space import tree_space
from tests.dated_trees import wobbling_trees
from tests.reference import sticky_chain

TEXTS = "(a:1,b:1,(c:1,d:1):1);", "(a:1,c:1,(b:1,d:1):1);", "(a:1,d:1,(b:1,c:1):1);"
QUARTETS = phylo.stack_trees(map(phylo.parse_newick, TEXTS))


def chains(keep, num_draws, seed=0, num_chains=2):
    rng = np.random.default_rng(seed)
    return np.stack([sticky_chain(rng, np.arange(3), num_draws, keep) for _ in range(num_chains)])


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def test_a_worked_example():
    draws = np.stack([np.repeat([0, 1, 2], counts) for counts in [(12, 7, 1), (10, 8, 2)]])
    found = phylo.tree_diagnostics(QUARTETS[draws])
    assert (found.asdsf, found.max_sdsf) == pytest.approx((0.047140, 0.070711), abs=1e-6)
    assert phylo.tree_diagnostics(QUARTETS[draws], 0.11).asdsf == pytest.approx(0.053033, abs=1e-6)
    row = found.table().iloc[0]
    assert (row["taxa"], row["frequency"], row["chain 2"]) == (set("cd"), 0.55, 0.5)
    interval = stats.beta(0.55 * row["ess"] + 0.5, 0.45 * row["ess"] + 0.5).interval(0.95)
    assert (row["lower"], row["upper"]) == pytest.approx(interval)


def test_r_hat_on_two_topologies_is_that_of_an_indicator():
    draws = chains(0.9, 101, num_chains=3) % 2
    expected = split_gelman_rubin(draws.astype(float))
    assert phylo.tree_diagnostics(QUARTETS[draws]).r_hat == pytest.approx(expected)


def test_split_errors_match_the_spread_of_replicates():
    draws = chains(0.8, 500, num_chains=400).reshape(200, 2, -1)
    errors = [phylo.tree_diagnostics(QUARTETS[run]).split_errors.mean() for run in draws[:20]]
    assert np.mean(errors) == pytest.approx((draws == 0).mean(axis=(1, 2)).std(), rel=0.12)


def test_tree_space_keeps_distances():
    (points,), shares = tree_space(phylo.Posterior.of(QUARTETS), 10)
    np.testing.assert_allclose(np.square(points[:, None] - points).sum(-1), 2 - 2 * np.eye(3))
    np.testing.assert_allclose(shares, 0.5)


def test_the_trace_is_the_distance_to_the_most_credible_tree():
    trees = wobbling_trees(np.random.default_rng(0), 40, 8, noise=1.0).with_batch_shape(2, 20)
    expected = phylo.robinson_foulds(trees, phylo.summary_tree(trees, "mcc"))
    np.testing.assert_array_equal(
        scalar_traces(phylo.Posterior.of(trees))["tree_distance"], expected
    )


def test_passes_chains_that_mix():
    verdict = phylo.diagnose({"tree": QUARTETS[chains(0.0, 6000)], "x": noise(2, 6000, 2)})
    assert verdict
    assert str(verdict).startswith("Converged")
    assert {"x[0]", "x[1]", "tree_distance"} <= set(verdict.parameters.index)


@pytest.mark.parametrize("visits", [0, 15])
def test_passes_a_posterior_that_sits_on_one_tree(visits):
    draws = np.zeros((2, 1000), int)
    draws[0, 100 : 100 + visits] = 1
    verdict = phylo.diagnose({"tree": QUARTETS[draws], "x": noise(2, 1000)})
    assert verdict
    assert "One topology" in str(verdict)


@pytest.mark.parametrize(
    ("draws", "change", "expected"),
    [
        (np.repeat([[0], [1]], 1000, 1), {}, "disagree about the tree.* different peaks"),
        (chains(0.99, 1000, 3), {}, "worth only.* Run far longer"),
        (chains(0.0, 1000), {"x": noise(2, 1000) + np.c_[[0, 1]]}, "differ or drift in 'x'"),
        (chains(0.0, 1000), {"x": noise(2, 100).repeat(10, 1)}, "too few independent draws of 'x'"),
        (chains(0.0, 1000), {"x": np.ones((2, 1000)).cumsum(0)}, "differ or drift in 'x'"),
        (chains(0.0, 1000), {"x": noise(2, 1000) * np.c_[[1, np.nan]]}, "'x' are NaN"),
        (chains(0.0, 1000)[[0, 0]], {"x": noise(1, 1000)[[0, 0]]}, "copies"),
        (chains(0.0, 1000), {"two": QUARTETS[np.zeros((2, 1000, 2), int)]}, "not checked"),
        (chains(0.0, 9000, num_chains=1), {}, "only one chain.* at least two"),
        (chains(0.0, 5), {}, "only 5 draws"),
        (np.zeros((2, 1000), int), {"x": np.ones((2, 1000))}, "Nothing changes"),
    ],
)
def test_fails_and_says_why(draws, change, expected):
    verdict = phylo.diagnose({"tree": QUARTETS[draws], "x": noise(*draws.shape)} | change)
    assert not verdict
    assert str(verdict).startswith("Not converged")
    with pytest.raises(ValueError, match=f"(?s){expected}"):
        raise ValueError(verdict)


@pytest.mark.parametrize(
    ("tighter", "expected"),
    [
        ({"asdsf": 1e-4}, "ASDSF"),
        ({"max_sdsf": 1e-4}, "disagree"),
        ({"ess": 1e5}, "standard error"),
    ],
)
def test_each_target_counts(tighter, expected):
    trees = QUARTETS[chains(0.0, 2000)]
    verdict = phylo.diagnose(trees, phylo.Targets(**{"asdsf": 0.1} | tighter))
    assert expected in verdict.problems[0].finding


def test_many_divergences_fail_a_run_that_no_length_would_cure():
    for share, passes in (0.01, True), (0.2, False):
        stats = {"diverging": np.random.default_rng(0).random((2, 1000)) < share}
        verdict = phylo.diagnose(phylo.Posterior({"x": noise(2, 1000)}, stats))
        assert (verdict.converged, verdict.shortfall) == (passes, 0)
        assert "diverged" in str(verdict)


def test_columns_that_say_nothing_do_not_fail_a_run():
    rare = np.zeros((2, 1000))
    rare[0, :6] = 1
    columns = {"rare": rare, "none": rare * np.nan, "one": np.ones((2, 1000)) + np.c_[[0, 2e-16]]}
    assert phylo.diagnose(columns | {"x": noise(2, 1000)})


def test_a_list_of_chains_is_not_one_chain():
    stuck = [QUARTETS[np.full(100, i)] for i in (0, 1, 0, 1)]
    assert phylo.tree_diagnostics(stuck).asdsf == pytest.approx(3**-0.5)
    with pytest.raises(ValueError, match="chains of one length"):
        phylo.diagnose([stuck[0], stuck[1][:50]])


def test_chains_may_number_their_inner_nodes_differently():
    trees = wobbling_trees(np.random.default_rng(0), 2000, 6, noise=0.0).with_batch_shape(2, 1000)
    rates = noise(2, 1000, 10) + np.arange(10)
    rates[1, :, 6:] = rates[1, :, :5:-1]
    of_a_clock = {"tree": trees, "rates": rates, "rates_deviations": rates}
    assert phylo.diagnose(of_a_clock)

    def model(by_branch):
        numpyro.sample("rates", dist.Normal().expand([10]), infer={"by_branch": by_branch})

    own = phylo.Posterior({"tree": trees, "rates": rates})
    assert phylo.diagnose(own.with_model(model, True))
    assert not phylo.diagnose(own.with_model(model, False))
    rates[1, :, 6:] += 1
    assert not phylo.diagnose(of_a_clock)

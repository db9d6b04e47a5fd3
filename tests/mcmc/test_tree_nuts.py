"""TreeNUTS as a kernel of NumPyro's MCMC."""

import pickle
from operator import attrgetter

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro.infer import MCMC, NUTS, Gibbs, Predictive, log_likelihood

import numpyro_phylo as phylo
from tests.mcmc import small_models

DATA = small_models.data(6)


def model(alignment):
    tree = numpyro.sample("tree", phylo.UniformTree(DATA.taxa))
    kappa = numpyro.sample("kappa", dist.LogNormal(1.0, 1.25))
    numpyro.deterministic("sisters", tree.has_clade(["a", "b"]))
    sites = phylo.PhyloCTMC(tree, phylo.K80(kappa), DATA.num_sites)
    numpyro.sample("alignment", sites, obs=alignment)


def sampler(kernel=None, **options):
    options = {"num_warmup": 40, "num_samples": 30, "progress_bar": False} | options
    return MCMC(kernel or phylo.TreeNUTS(model), **options)


def assert_same_draws(first, second):
    np.testing.assert_array_equal(first["tree"].parent, second["tree"].parent)
    np.testing.assert_array_equal(first["tree"].branch_lengths, second["tree"].branch_lengths)
    np.testing.assert_array_equal(first["kappa"], second["kappa"])


def test_results_feed_numpyro_and_repeat_and_resume(capsys):
    mcmc = sampler()
    fields = "block_accept_prob", "potential_energy", "num_steps", "adapt_state.step_size"
    mcmc.run(random.key(0), DATA, extra_fields=fields)
    samples, extra = mcmc.get_samples(), mcmc.get_extra_fields()
    trees = samples["tree"]
    assert set(samples) == {"tree", "tree_length", "kappa", "sisters"}
    assert len(trees) == 30
    assert len({tree.parent.tobytes() for tree in trees}) > 5
    np.testing.assert_array_equal(samples["sisters"], trees.has_clade(["a", "b"]))
    np.testing.assert_allclose(samples["tree_length"], trees.total_length)
    assert extra["block_accept_prob"].min() > 0.99  # Here the surrogate is the whole model.

    mcmc.print_summary()
    rows = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line]
    assert rows == ["mean", "kappa", "tree_length", "Number"]
    assert Predictive(model, samples)(random.key(1), None)["alignment"].shape == (30, 8, 6)
    last = phylo.PhyloCTMC(trees[-1], phylo.K80(samples["kappa"][-1]), 8).log_prob(DATA)
    np.testing.assert_allclose(log_likelihood(model, samples, DATA)["alignment"][-1], last)

    mcmc.run(random.key(0), DATA, extra_fields=fields)
    assert_same_draws(mcmc.get_samples(), samples)

    # One chain of 60 draws is two of 30, even through a pickle and in a new sampler.
    state = pickle.loads(pickle.dumps(mcmc.last_state))
    resumed = sampler()
    resumed.post_warmup_state = state
    resumed.run(state.rng_key, DATA)
    whole = sampler(num_samples=60)
    whole.run(random.key(0), DATA)
    assert_same_draws(resumed.get_samples(), jax.tree.map(lambda x: x[30:], whole.get_samples()))
    for frozen in "tuning", "split", "context.units", "adapt_state.step_size", "moments":
        before, after = map(attrgetter(frozen), (state, resumed.last_state))
        assert all(
            map(np.array_equal, jax.tree.leaves(before), jax.tree.leaves(after), strict=True)
        )
    masses = [x.adapt_state.inverse_mass_matrix[("kappa",)] for x in (state, resumed.last_state)]
    assert masses[0] == masses[1] != 1
    assert len(pickle.loads(pickle.dumps(mcmc)).get_samples()["tree"]) == 30


@pytest.fixture(scope="module")
def sequential_draws():
    mcmc = sampler(num_warmup=3, num_samples=4, num_chains=2, chain_method="sequential")
    mcmc.run(random.key(0), DATA)
    return mcmc.get_samples(group_by_chain=True)


@pytest.mark.parametrize(
    "method",
    ["parallel", "vectorized", jax.vmap, phylo.all_cores],
    ids=["pmap", "vec", "vmap", "threads"],
)
def test_every_chain_method_draws_the_same_chains(method, sequential_draws):
    mcmc = sampler(num_warmup=3, num_samples=4, num_chains=2, chain_method=method)
    mcmc.run(random.key(0), DATA)
    samples = mcmc.get_samples(group_by_chain=True)
    assert samples["tree"].batch_shape == (2, 4)
    assert samples["kappa"][0, -1] != samples["kappa"][1, -1]
    np.testing.assert_allclose(samples["tree"], sequential_draws["tree"], rtol=1e-5)


def test_progress_bar_with_traced_data_and_nuts_options(monkeypatch, capsys):
    for variable in "CI", "PYTEST_XDIST_WORKER":
        monkeypatch.delenv(variable, raising=False)
    kernel = phylo.TreeNUTS(model, dense_mass=True, max_tree_depth=2, find_heuristic_step_size=True)
    mcmc = sampler(kernel, progress_bar=True, jit_model_args=True)
    mcmc.run(random.key(0), np.asarray(DATA), extra_fields=["num_steps"])
    assert "70/70" in capsys.readouterr().err
    assert mcmc.get_extra_fields()["num_steps"].max() == 3
    assert mcmc.last_state.adapt_state.inverse_mass_matrix[("kappa",)].shape == (1, 1)


def test_awkward_models_stay_finite_and_keep_long_blocks():
    def awkward():
        """Many lengths lie below the prior's table, and some trees have a NaN gradient."""
        tree = numpyro.sample("tree", phylo.UniformTree(DATA.taxa, dist.Gamma(0.05, 1.0)))
        off = jax.numpy.sqrt(tree.total_length * (1 - tree.has_clade(["a", "b"])))
        numpyro.factor("odd", 1e-6 * off)

    mcmc = sampler(phylo.TreeNUTS(awkward, max_tree_depth=6), num_warmup=200, num_samples=200)
    mcmc.run(random.key(0), extra_fields=["block_accept_prob"])
    lengths = mcmc.get_samples()["tree"].branch_lengths
    assert np.isfinite(lengths).all()
    assert (lengths < 1e-14).mean() > 0.05
    assert mcmc.get_extra_fields()["block_accept_prob"].mean() > 0.95


def test_coupling_is_refused_as_a_block_of_gibbs():
    with pytest.raises(ValueError, match="several temperatures"):
        Gibbs([(NUTS(model), ["kappa"]), (phylo.TreeNUTS(model, num_temperatures=2), None)])


@pytest.mark.parametrize(
    ("make_move", "message"),
    [
        (lambda: phylo.Jump(rate=0), "above 0"),
        (lambda: phylo.Regraft(radius=0), "whole number"),
        (lambda: phylo.GuidedRegraft(radius=1.5), "whole number"),
        (lambda: phylo.CustomMove("swap"), "must be a function"),
    ],
)
def test_bad_moves_are_refused_at_once(make_move, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_move()


def test_stock_nuts_names_tree_nuts():
    with pytest.raises(RuntimeError, match="TreeNUTS"):
        sampler(NUTS(model)).run(random.key(0), DATA)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"moves": []}, "changes the topology"),
        ({"moves": [phylo.Walker]}, "must be a list such as"),
        ({"moves": [phylo.Jump(), phylo.Walker(interchange=False)]}, "where warm-up has been"),
        ({"num_temperatures": 0}, "at least 1"),
        ({"num_moves": 0}, "at least 1"),
        ({"init_tree": "(a,b,c);"}, "must be a Tree"),
        ({"step_sise": 0.1}, "step_sise"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        phylo.TreeNUTS(model, **options)

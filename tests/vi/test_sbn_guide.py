import pickle
from functools import partial

import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpy.testing import assert_allclose
from numpyro.infer import Predictive
from numpyro.infer.autoguide import AutoDelta, AutoMultivariateNormal

import numpyro_phylo as phylo
from numpyro_phylo.vi.reweighting import log_ratios, trace_log_prob
from tests.mcmc import dated_models, enumeration, small_models
from tests.reference import assert_frequencies
from tests.vi.small_guides import first_params, jittered, posterior_and_evidence, svi_for, z_score

SIX_TAXA = partial(small_models.with_data, 6)
TOPOLOGIES = enumeration.all_topologies(tuple("abcdef"))


@pytest.fixture(scope="module")
def exact():
    return posterior_and_evidence(SIX_TAXA)


@pytest.fixture(scope="module")
def fitted():
    """From the model alone, as users do it."""
    guide = phylo.SBNGuide(SIX_TAXA, max_draws=2000)
    return guide, svi_for(guide).run(random.key(0), 1500, progress_bar=False).params


def test_a_fit_gives_the_evidence_and_draws_that_arviz_reads(fitted, exact, tmp_path):
    weighted = pickle.loads(pickle.dumps(phylo.reweight(random.key(1), *fitted)))
    assert weighted.is_reliable and "can be trusted" in str(weighted)
    assert -0.3 < weighted.elbo - exact[1].log_evidence < 0
    data = phylo.to_arviz(weighted)
    assert az.summary(data)["mean"].astype(float).iloc[0] == pytest.approx(
        exact[0]["tree"].total_length.mean(), rel=0.03
    )
    data.to_netcdf(tmp_path / "fit.nc")
    assert len(phylo.from_arviz(tmp_path / "fit.nc")["tree"]) == 4000
    assert data.log_likelihood["alignment"].shape == (1, 4000, 8)


def test_topologies_sum_to_one_and_are_drawn_as_often(fitted):
    guide, params = pickle.loads(pickle.dumps(fitted))
    probabilities = np.exp(guide.dag(params).log_prob(TOPOLOGIES))
    assert probabilities.sum() == pytest.approx(1) and guide.missing_mass < 0.02
    draws = guide.sample_posterior(random.key(0), params, sample_shape=(2, 10_000))
    assert draws["tree_length"].shape == draws["tree"].batch_shape == (2, 10_000)
    codes = enumeration.topology_codes(phylo.stack_trees(draws["tree"]))
    counts = (codes == enumeration.topology_codes(TOPOLOGIES)[:, None]).sum(axis=1)
    assert_frequencies(counts[probabilities > 0], probabilities[probabilities > 0])


def test_predictive_uses_the_parameters_and_stores_no_tables(fitted):
    guide, params = fitted
    tables = params["tree_auto_tables"]
    longer = tables | {"tree": tables["tree"] | {"table": tables["tree"]["table"].at[:, 0].add(1)}}
    options = {"params": {"tree_auto_tables": longer}, "num_samples": 50}
    drawn = Predictive(SIX_TAXA, guide=guide, return_sites=["tree"], **options)(random.key(0))
    assert drawn["tree"].total_length.mean() > 3 * guide.held_out["tree"].total_length.mean()
    with numpyro.handlers.trace() as trace, numpyro.handlers.mask(mask=False):
        numpyro.handlers.seed(numpyro.handlers.substitute(guide, params), 0)()
    assert trace["tree_auto_tables"]["value"] == {} != tables


def test_a_guide_as_a_move_keeps_the_posterior(fitted, exact):
    guide, params = fitted
    move = guide.as_move(jittered(params), repeats=3)
    with pytest.raises(ValueError, match="changes the topology freely"):
        phylo.TreeNUTS(SIX_TAXA, [move])

    def step(tree, key):
        log_p = lambda tree: numpyro.infer.util.log_density(SIX_TAXA, (), {}, {"tree": tree})[0]  # noqa: E731
        new, log_ratio = move.propose(key, tree)
        accept = log_p(tree) - log_p(new) - log_ratio < random.exponential(random.fold_in(key, 9))
        return (jax.tree.map(partial(jax.numpy.where, accept), new, tree),) * 2

    start, keys = jax.device_put(guide.held_out["tree"][0]), random.split(random.key(0), 10_000)
    found, expected = jax.lax.scan(step, start, keys)[1].branch_lengths, exact[0]["tree"]
    assert_allclose(found[:, :6].mean(0), expected.branch_lengths[:, :6].mean(0), rtol=0.08)


def test_a_given_dag_may_list_its_taxa_in_any_order_and_miss_some_mass(exact):
    samples, evidence = exact
    trees = samples["tree"][~np.asarray(samples["tree"].has_clade(["c", "e"]))]
    dag = phylo.SubsplitDAG.from_trees(trees.with_taxa(tuple("dfbace")), estimator="ccd1")
    guide = phylo.SBNGuide(SIX_TAXA, dag, samples=samples)
    params = jittered(first_params(guide), 0.03)
    assert guide.missing_mass > 0.1
    found = phylo.importance_sampling(random.key(0), guide, params, num_draws=4000)
    assert abs(z_score(found, evidence)) < 3.5 and found.standard_error < 0.05


def test_other_parameters_and_other_data_are_refused(fitted, exact):
    def model(alignment):
        small_models.observe(small_models.sample_tree(6), alignment=alignment)

    guide = phylo.SBNGuide(model, samples=exact[0])
    state = (svi := svi_for(guide)).init(random.key(0), small_models.data(6))
    jax.eval_shape(lambda state: svi.update(state, small_models.data(6)), state)
    other = small_models.data(6).select_sites(slice(7))
    with pytest.raises(ValueError, match="set up for other data"):
        svi.init(random.key(0), other)
    with pytest.raises(ValueError, match="set up for other data"):
        jax.eval_shape(lambda state: svi.update(state, other), state)
    with pytest.raises(ValueError, match="not from this guide"):
        guide.dag(fitted[1])


def with_everything():
    """A bounded root, steps, vague dates, a rate for each branch, and supports that move."""
    switch = numpyro.sample("switch", dist.Bernoulli(0.4))
    origin = numpyro.sample("origin", dist.Uniform(2.0, 3.0 + switch))
    prior = phylo.BirthDeathSkyline(
        dated_models.EXACT, np.array([1.0, 2.0]), 1.5, 0.4, origin, 0.7, conditioning="dates"
    )
    tree = numpyro.sample("tree", prior)
    rate = numpyro.sample("rate", dist.Uniform(0.0, 0.5 / tree.root_height))
    phylo.calibration("fossil", tree, ["a", "c"], dist.Uniform(0.1, 2.0))
    small_models.observe(tree, clock_rate=phylo.relaxed_clock("rates", tree, rate, 0.4))


def test_a_dated_guide_scores_its_own_draws_and_finds_the_evidence():
    samples, evidence = posterior_and_evidence(with_everything, 60_000)
    guide = phylo.SBNGuide(with_everything, rest=AutoMultivariateNormal, samples=samples)
    params = first_params(guide)
    guide = pickle.loads(pickle.dumps(guide))
    params |= jittered({"tree_auto_tables": params["tree_auto_tables"]}, 0.02)
    assert set(guide.family.trees["tree"].nodes) == {"tree", "rates_deviations"}
    weighted = phylo.reweight(random.key(0), guide, params)
    scored = log_ratios(weighted.model, partial(trace_log_prob, guide.family, params))
    assert_allclose(scored(weighted.samples), weighted.log_weights)
    weights = np.exp(weighted.log_weights - evidence.log_evidence)
    assert weights.mean() == pytest.approx(1, abs=0.1)
    assert len(np.unique(weighted.samples["tree"].parent[:, 0])) == 4
    assert np.isinf(weighted.log_weights).mean() > 0.02  # These are past the fossil's bound.
    drawn = guide.sample_posterior(random.key(0), params, sample_shape=(500,))
    assert drawn["tree"].mrca_height(["a", "c"]).max() < 2


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda _: phylo.SBNGuide(SIX_TAXA, TOPOLOGIES), TypeError, "SubsplitDAG"),
        (lambda _: phylo.SBNGuide(SIX_TAXA, rest=AutoDelta(SIX_TAXA)), TypeError, "a class"),
        (lambda _: phylo.SBNGuide(SIX_TAXA).dag({}), ValueError, "not been fitted"),
        (lambda _: phylo.SBNGuide(SIX_TAXA)(), ValueError, "must be seeded"),
        (lambda _: first_params(phylo.SBNGuide(SIX_TAXA, samples={})), ValueError, "of 'tree'"),
        (lambda x: given(x, "(a,b,(c,(d,(e,g))));"), phylo.InputError, "Only in the DAG: 'g'"),
        (lambda x: given(x, "(a,(b,(c,(d,(e,f)))));", rooted=True), ValueError, "rooted=False"),
        (lambda x: given(x, "((a,e),(b,d),(c,f));"), phylo.InputError, "misses nearly all"),
    ],
)
@pytest.mark.filterwarnings("ignore:Cannot generate JAX PRNG")
def test_mistakes_are_explained(exact, make, error, message):
    with pytest.raises(error, match=message):
        make(exact[0])


def given(samples, newick, **options):
    dag = phylo.SubsplitDAG.from_trees(phylo.parse_newick(newick), **options)
    return first_params(phylo.SBNGuide(SIX_TAXA, dag, samples=samples))

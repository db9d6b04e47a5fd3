import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import nn, random
from numpy.testing import assert_allclose

import numpyro_phylo as phylo
from tests.vi import gradients
from tests.vi.small_guides import first_params, jittered, posterior_and_evidence, svi_for

TARGET = np.log([0.6, 0.3, 0.1])


def expected_gradient(objective, logits):
    """On three states, over all 27 triples. Also the exact gradient of the objective's bound."""
    triples = np.array([*itertools.product(range(3), repeat=3)])

    def bound(logits):
        log_probs = nn.log_softmax(logits)[triples]
        return jnp.exp(log_probs.sum(1)) @ jax.vmap(objective.bound)(TARGET[triples] - log_probs)

    log_probs = nn.log_softmax(logits)[triples]
    factors = jax.vmap(lambda x: objective.coefficients(x).discrete)(TARGET[triples] - log_probs)
    scores = np.eye(3)[triples] - nn.softmax(logits)
    return jnp.einsum("t,tp,tps->s", jnp.exp(log_probs.sum(1)), factors, scores), jax.grad(bound)(
        logits
    )


def test_vimco_has_the_known_gradient_on_three_states():
    found, exact = jax.jit(partial(expected_gradient, phylo.VIMCO(3)))(np.zeros(3))
    assert_allclose([found, exact], [[0.115505, -0.018766, -0.096739]] * 2, atol=1e-6)


@pytest.mark.parametrize("objective", [phylo.VIMCO(3), phylo.LeaveOneOutELBO(3)])
def test_score_terms_are_exactly_unbiased(objective):
    assert_allclose(*jax.jit(partial(expected_gradient, objective))(np.array([-1.0, 0.5, 0.2])))


def test_wake_sleep_nears_the_forward_gradient_with_many_particles():
    log_probs = np.log([0.2, 0.3, 0.5])
    states = np.repeat(np.arange(3), [200, 300, 500])
    factors = phylo.ReweightedWakeSleep().coefficients((TARGET - log_probs)[states]).discrete
    assert_allclose(np.bincount(states, factors), np.exp(TARGET) - np.exp(log_probs), atol=1e-12)


@pytest.fixture(scope="module")
def guide():
    model = partial(gradients.with_parameters, 4)
    return phylo.SBNGuide(model, samples=posterior_and_evidence(model, 20_000)[0])


def test_the_whole_gradient_is_that_of_the_enumerated_bound(guide):
    params = jittered(first_params(guide), 0.15)
    assert gradients.largest_z(guide, params, phylo.VIMCO(2), 20_000) < 4.5


def test_annealing_follows_the_steps_of_svi(guide):
    svi = svi_for(guide, phylo.LeaveOneOutELBO(20, anneal_steps=20), step_size=0.0)
    losses = svi.run(random.key(0), 40, progress_bar=False).losses
    # With no likelihood, the loss is the small divergence from the prior.
    assert_allclose(losses / losses[20:].mean(), np.minimum(np.arange(40) / 20, 1), atol=0.1)


def test_forward_kl_learns_the_frequencies_of_its_samples(guide):
    draws = guide.held_out
    is_pair = np.asarray(draws["tree"].has_clade(["a", "b"]))
    rows = np.r_[np.resize(np.flatnonzero(is_pair), 30), np.resize(np.flatnonzero(~is_pair), 90)]
    svi = svi_for(guide, phylo.ForwardKL(jax.tree.map(lambda x: x[rows], draws)), step_size=0.01)
    params = svi.run(random.key(0), 1500, progress_bar=False).params
    assert is_pair.mean() > 0.5
    assert guide.dag(params).split_probabilities()[frozenset("cd")] == pytest.approx(0.25, abs=0.04)


def test_a_guide_may_be_written_by_hand():
    def model():
        tree = numpyro.sample("tree", phylo.UniformTree([*"abcd"], dist.LogNormal(-2.0, 0.5)))
        numpyro.factor("pair", np.log(8.0) * tree.has_clade(["a", "b"]))
        numpyro.factor("rule", jnp.where(tree.has_clade(["a", "c"]), -np.inf, 0.0))

    def by_hand():
        fitted = dag.with_logits(numpyro.param("logits", dag.log_probs))
        numpyro.sample("tree", phylo.SBN(fitted, dist.LogNormal(numpyro.param("loc", -1.0), 0.5)))

    trees = map(phylo.parse_newick, ["(a,b,(c,d));", "(a,c,(b,d));", "(a,d,(b,c));"])
    dag = phylo.SubsplitDAG.from_trees(trees, estimator="ccd1")
    svi = numpyro.infer.SVI(model, by_hand, numpyro.optim.Adam(0.02), phylo.ReweightedWakeSleep(30))
    params = svi.run(random.key(0), 1000, progress_bar=False).params
    found = dag.with_logits(params["logits"]).split_probabilities()
    assert_allclose([found[frozenset(x)] for x in ("cd", "bd", "bc")], [8 / 9, 0, 1 / 9], atol=0.04)
    assert params["loc"] == pytest.approx(-2.0, abs=0.2)


@pytest.mark.filterwarnings("ignore:Currently, SVI")
def test_a_stock_objective_is_refused(guide):
    with pytest.raises(TypeError, match=r"no gradient for topologies.*VIMCO"):
        svi_for(guide, numpyro.infer.Trace_ELBO()).run(random.key(0), 1, progress_bar=False)


def test_mistakes_are_explained(guide):
    with pytest.raises(ValueError, match="at least 2"):
        phylo.VIMCO(1)
    with pytest.raises(ValueError, match="the same model"):
        phylo.VIMCO().loss(random.key(0), {}, lambda: None, guide)
    with pytest.raises(ValueError, match="does not draw the model's sites"):
        phylo.VIMCO().loss(random.key(0), {}, lambda: numpyro.sample("x", dist.Normal()), dict)

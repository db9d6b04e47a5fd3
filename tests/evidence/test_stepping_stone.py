import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpy.testing import assert_allclose

import numpyro_phylo as phylo
from numpyro_phylo.evidence.references import BroadReference
from numpyro_phylo.evidence.stepping_stone import Stone, cross, lay_stones
from numpyro_phylo.target.full import FullModel
from numpyro_phylo.target.model import Context
from numpyro_phylo.vi.reweighting import log_ratios
from tests.mcmc import dated_models, small_models
from tests.vi.small_guides import posterior_and_evidence, z_score

COLUMNS = "AAAA", "CCCC", "GGGG", "TTTT", "AACC", "GGTT", "ACAC", "AAAG"
QUARTET = phylo.Alignment.from_sequences(
    dict(zip("abcd", map("".join, zip(*COLUMNS, strict=True)), strict=True))
)


@pytest.mark.parametrize("reference", [pytest.param("broad", marks=pytest.mark.slow), "auto"])
def test_a_quartet_has_its_closed_form(reference):
    """The likelihood is a polynomial in exp(-4t/3), whose moments under the prior are known."""

    def model(alignment):
        tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa, dist.Exponential(10.0)))
        small_models.observe(tree, phylo.JC69(), alignment)

    found = phylo.stepping_stone(random.key(0), model, QUARTET, reference=reference)
    assert abs(z_score(found, phylo.Evidence(-32.554889, 0.0))) < 3.5
    assert found.standard_error < 0.05


def test_stated_errors_match_the_spread_between_seeds():
    def run(seed):
        rng = np.random.default_rng(seed)

        def stone_at(power):
            """From N(0, 1) to 5 N(6, 0.2). A chain repeats each draw five times."""
            precision = 1 + 24 * power
            x = 150 * power / precision + rng.normal(size=400).repeat(5) / precision**0.5
            return Stone(power, np.log(25) - 25 * (x - 6) ** 2 / 2 + x**2 / 2)

        found = cross(lay_stones(stone_at(0.0), stone_at))
        return z_score(found, phylo.Evidence(np.log(5), 0.0))

    scores = np.array([run(seed) for seed in range(100)])
    assert abs(scores.mean()) < 0.35 and 0.8 < scores.std() < 1.25


def test_supports_may_differ_at_both_ends():
    """The reference is uniform from 0 to 2, and the model is flat from 1 to 5."""
    first = Stone(0.0, np.resize([-np.inf, np.log(2)], 400))
    last = Stone(1.0, np.resize([np.log(2), np.inf, np.inf, np.inf], 400))
    assert cross(lay_stones(first, lambda _: last)).log_evidence == pytest.approx(np.log(4))
    with pytest.raises(ValueError, match="rules out nearly every draw"):
        lay_stones(Stone(0.0, np.full(400, -np.inf)), lambda _: last)


def dated_with_other_sites():
    switch = numpyro.sample("switch", dist.Bernoulli(0.4))
    with numpyro.handlers.scale(scale=0.7):
        tree = numpyro.sample("tree", phylo.Coalescent(dated_models.VAGUE, 1.0 + switch))
        with numpyro.handlers.scope(prefix="gene"):
            rate = numpyro.sample("rate", dist.Gamma(2.0, 10.0))
    small_models.observe(tree, clock_rate=rate)


def test_the_broad_path_is_geometric_between_the_reference_and_the_model():
    samples, _ = posterior_and_evidence(dated_with_other_sites, 5000, 500)
    reference = BroadReference(dated_with_other_sites, ((), {}), samples)

    @jax.jit
    def densities(values):
        """In coordinates, as samplers see them, so that Jacobians count."""
        path, model = (
            FullModel(reference.path, (0.3,), {}),
            FullModel(dated_with_other_sites, (), {}),
        )
        position, parents, discrete, log_jacobians = model.unconstrained(values)
        log_q = reference.log_prob(model.trace(values)) + sum(log_jacobians.values())
        point = position, Context(parents, {}, discrete, {})
        return -path.potential(*point), -0.3 * model.potential(*point) + 0.7 * log_q

    assert_allclose(*densities(jax.tree.map(lambda x: x[0], samples)))


def test_the_broad_reference_draws_other_sites_from_the_density_that_it_states():
    def model():
        switch = numpyro.sample("switch", dist.Bernoulli(0.3))
        shares = numpyro.sample("shares", dist.Dirichlet(np.array([3.0, 5.0, 4.0])))
        rate = numpyro.sample("rate", dist.Gamma(5.0, 40.0))
        numpyro.factor("data", 4 * shares[0] - 3 * rate * switch)

    samples, exact = posterior_and_evidence(model, 20_000)
    reference = BroadReference(model, ((), {}), samples)
    weigh = log_ratios(FullModel(model, (), {}), reference.log_prob)
    weights = np.exp(weigh(reference.draw(random.key(0), 20_000)) - exact.log_evidence)
    assert weights.mean() == pytest.approx(1, abs=0.03)


def test_a_bayes_factor_is_refused_where_a_constant_is_unknown():
    constrained, free = phylo.Evidence(-5.0, 0.3, ("ingroup",)), phylo.Evidence(-4.0, 0.4)
    with pytest.raises(ValueError, match=r"'ingroup'.*without the data"):
        phylo.bayes_factor(constrained, free)
    found = phylo.bayes_factor(constrained, free, same_priors=True)
    assert found.probability == pytest.approx(1 / (1 + np.e))

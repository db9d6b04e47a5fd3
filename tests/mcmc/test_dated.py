"""TreeNUTS and its moves on dated trees. validation/dated_posteriors.py has longer runs."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro.infer import MCMC

import numpyro_phylo as phylo
from numpyro_phylo.mcmc.dated_start import rooted_by_dates, rough_heights, speed_by_dates
from numpyro_phylo.mcmc.state import Tally
from numpyro_phylo.mcmc.tour.block import Plan, run_block
from numpyro_phylo.mcmc.tour.guide import empty_guide
from numpyro_phylo.mcmc.tour.packing import pack
from numpyro_phylo.target.coordinates import LengthCoordinates
from numpyro_phylo.target.gaps import GapCoordinates
from numpyro_phylo.target.model import Model
from numpyro_phylo.target.priors import height_table
from numpyro_phylo.target.surrogate import find_partitions, shared_branch_rates
from tests.mcmc import dated_models
from tests.mcmc.dated_models import features, weighted_means, z_scores
from tests.mcmc.enumeration import MAX_Z, flow_z_scores


@cache
def exact(name):
    return weighted_means(getattr(dated_models, name), 100_000)


@cache
def blocks(name):
    """Chains of compiled blocks, with no NUTS and no correction to hide a fault."""
    model = Model(getattr(dated_models, name), (), {})
    trace = model.trace_with(random.key(0), lambda site: None)
    start, partitions = trace["tree"]["value"], find_partitions(trace, "tree")
    table = height_table(trace["tree"], shared_branch_rates(partitions, start))
    data = pack([p._replace(patterns=p.patterns.with_blank_taxon()) for p in partitions], 6)
    steps = phylo.Walker().dated_steps() + phylo.Regraft().dated_steps()

    def log_density(tree):
        sites = model.trace({"tree": tree}).values()
        return sum(site["fn"].log_prob(site["value"]).sum() for site in sites)

    @jax.jit
    def run(rates, radius, num_steps):
        moves = steps[0].settings, steps[1].settings, steps[2].settings._replace(radius=radius)
        plan, rest = Plan(moves, rates, num_steps, 0.3), (empty_guide(6), Tally(*np.zeros((5, 3))))

        def step(tree, seed):
            tree, gain, *_ = run_block(seed, tree, plan, (table, *data), *rest)
            return tree, (tree, gain)

        trees, gains = jax.lax.scan(step, start, random.bits(random.key(1), (60_000,), np.uint64))[
            1
        ]
        return trees, gains[1:500] - jnp.diff(jax.lax.map(log_density, trees[:500]))

    return run


@pytest.mark.parametrize(
    ("rates", "radius"),
    [([1, 1, 0], 9), ([0.3, 0, 1], 9), ([0.3, 0, 1], 1)],
    ids=["exchange", "regraft", "near regraft"],
)
@pytest.mark.parametrize("name", ["prior_alone", "branch_rates", "yule"])
def test_each_move_keeps_the_posterior_and_its_running_score(name, rates, radius):
    trees, errors = blocks(name)(np.array(rates, float), radius, 40)
    assert abs(z_scores({"tree": trees}, exact(name))).max() < MAX_Z
    assert np.median(abs(errors)) < 2e-3


@pytest.mark.parametrize("num_steps", [1, 3])
def test_a_block_is_as_likely_as_its_inverse(num_steps):
    trees, _ = blocks("branch_rates")(np.ones(3), 9, num_steps)
    series = np.asarray(jax.jit(jax.vmap(features))({"tree": trees})).T
    assert max(map(abs, flow_z_scores(series[series.std(axis=1) > 0.2]))) < MAX_Z


@pytest.mark.parametrize(
    "name",
    ["skygrid", "skyline_and_relaxed_clock", "birth_death_skyline", "traits_and_calibration"],
)
def test_whole_models(name):
    kernel = phylo.TreeNUTS(getattr(dated_models, name))
    mcmc = MCMC(kernel, num_warmup=500, num_samples=10_000, progress_bar=False)
    mcmc.run(random.key(0), extra_fields=["block_accept_prob"])
    assert abs(z_scores(mcmc.get_samples(), exact(name))).max() < MAX_Z
    assert list(phylo.move_summary(mcmc).loc["tree"].index) == ["height", "exchange", "regraft"]
    if name in ("skygrid", "birth_death_skyline"):  # The surrogate is the whole model.
        assert mcmc.get_extra_fields()["block_accept_prob"].mean() > 0.98


def test_gap_coordinates_have_their_inverse_and_jacobian():
    prior = phylo.BirthDeathSkyline(dated_models.VAGUE, [3.0, 0.5], 1.0, 0.4, 2.5, 0.9)
    coordinates = GapCoordinates(prior, LengthCoordinates(0.1, 0.0, None))

    def errors(key):
        tree = prior.sample(key)
        x, frame = coordinates.of(tree), (tree.parent, tree.heights[:5])
        rebuilt, log_jacobian = coordinates.tree(x, *frame)
        slopes = jax.jacrev(lambda x: coordinates.tree(x, *frame)[0].heights[5:])(x)
        return jnp.append(
            rebuilt.heights - tree.heights, log_jacobian - jnp.linalg.slogdet(slopes)[1]
        )

    np.testing.assert_allclose(
        jax.jit(jax.vmap(errors))(random.split(random.key(0), 30)), 0, atol=1e-7
    )


def test_the_start_finds_the_root_and_the_heights_of_a_clock_like_tree():
    tips = phylo.TipDates([f"t{i}" for i in range(30)], np.linspace(2000, 2020, 30))
    truth = jax.device_get(jax.jit(phylo.Coalescent(tips, 3.0).sample)(random.key(0)))
    plain = phylo.unrooted(
        phylo.Tree(truth.parent, 7 * truth.branch_lengths, tips.taxa), binary=True
    )

    @jax.jit
    def start(parent, changes, tips):
        parent, changes = rooted_by_dates(parent, changes, tips)
        return rough_heights(parent, changes, tips, speed_by_dates(parent, changes, tips, 1000.0))

    found = start(plain.parent, plain.branch_lengths, truth.heights[:30])
    np.testing.assert_allclose(np.sort(found)[:-3], np.sort(truth.heights[30:])[:-3], atol=0.3)


def test_an_outbreak_is_dated_from_the_default_start():
    tips = phylo.TipDates([f"t{i}" for i in range(40)], np.linspace(2010, 2020, 40))

    def model(codes=None):
        tree = numpyro.sample(
            "tree", phylo.Coalescent(tips, numpyro.sample("size", dist.LogNormal()))
        )
        rate = numpyro.sample("rate", dist.LogNormal(-6.0, 2.0))
        return numpyro.sample(
            "sites", phylo.PhyloCTMC(tree, phylo.JC69(), 1000, None, rate), obs=codes
        )

    truth = jax.jit(phylo.Coalescent(tips, 2.0).sample)(random.key(0))
    codes = phylo.PhyloCTMC(truth, phylo.JC69(), 1000, None, 0.004).sample(random.key(1))
    mcmc = MCMC(phylo.TreeNUTS(model), num_warmup=300, num_samples=300, progress_bar=False)
    mcmc.run(random.key(2), np.asarray(codes))
    samples = mcmc.get_samples()
    for name, value in ("rate", 0.004), ("tree_root_date", truth.root_date):
        assert abs(samples[name].mean() - value) < 3 * samples[name].std()
    assert samples["rate"].std() < 0.0005


def test_a_given_tree_keeps_its_heights_or_its_clades():
    def first(tree):
        kernel = phylo.TreeNUTS(dated_models.prior_alone, init_tree=tree)
        return kernel.init(random.key(0), 0).z["_tree:tree"]

    drawn = jax.jit(phylo.Coalescent(dated_models.VAGUE, 1.0).sample)(random.key(0))
    np.testing.assert_allclose(first(drawn), drawn)
    assert first(phylo.parse_newick("((a,c,d),b,e);")).has_clade(["a", "c", "d"])


@pytest.mark.parametrize(
    "moves",
    [[phylo.Walker(), phylo.Jump()], [phylo.Walker(), phylo.GuidedRegraft()], [phylo.Regraft()]],
)
def test_moves_that_cannot_serve_are_refused(moves):
    with pytest.raises(ValueError, match="dated tree"):
        phylo.TreeNUTS(dated_models.yule, moves).init(random.key(0), 0)

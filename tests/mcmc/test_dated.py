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
from numpyro_phylo.mcmc.start import Wishes, find_start
from numpyro_phylo.mcmc.state import Tally
from numpyro_phylo.mcmc.tour.block import Plan, run_block
from numpyro_phylo.mcmc.tour.guide import empty_guide
from numpyro_phylo.mcmc.tour.packing import pack
from numpyro_phylo.mcmc.tree_update import Surrogate
from numpyro_phylo.target.gaps import GapCoordinates
from numpyro_phylo.target.model import Model
from tests.mcmc import dated_models
from tests.mcmc.dated_models import features, weighted_means, z_scores
from tests.mcmc.enumeration import MAX_Z, flow_z_scores


@cache
def exact(name):
    return weighted_means(getattr(dated_models, name), 100_000)


MOVES = phylo.Walker(), phylo.Regraft(), phylo.GuidedRegraft(), phylo.Leap(), phylo.Jump()
STEPS = [step for move in MOVES for step in move.dated_steps()]


@cache
def blocks(name):
    """Chains of compiled blocks, with no NUTS and no correction to hide a fault."""
    model = Model(getattr(dated_models, name), (), {})
    point, _, values, *_ = jax.jit(
        lambda: find_start(random.key(3), model, Wishes(None, None, {}, {}))
    )()
    surrogate = Surrogate(model, "tree", point, values["tree"])
    site, partitions = surrogate.site, surrogate.partitions
    data = pack([p._replace(patterns=p.patterns.with_blank_taxon()) for p in partitions], 6)
    tables, tally = (surrogate.prior, *data), Tally(*np.zeros((5, len(STEPS))))

    @jax.jit
    def run(rates, radius, num_steps):
        moves = [step.settings for step in STEPS]
        moves = tuple(m._replace(radius=radius) if m._fields else m for m in moves)

        def step(tree, seed):
            tree, gain, *_ = run_block(seed, tree, plan, tables, guide, tally)
            return tree, (tree, gain)

        plan = Plan(moves, jnp.ones(len(moves)), 4000, 0.3, is_learning=True)
        guide = run_block(np.uint64(0), values["tree"], plan, tables, empty_guide(6), tally).guide
        plan = Plan(moves, rates, num_steps, 0.3)
        seeds = random.bits(random.key(1), (25_000,), np.uint64)
        trees, gains = jax.lax.scan(step, values["tree"], seeds)[1]
        densities = jax.lax.map(lambda tree: site.log_density(site.moved(point, tree)), trees[:500])
        return trees, gains[1:500] - jnp.diff(densities)

    return run


def rates_of(**rates):
    return np.array([rates.get(step.name.split()[0], 0.0) for step in STEPS], float)


@pytest.mark.parametrize(
    ("rates", "radius"),
    [
        (rates_of(height=1, exchange=1), 9),
        (rates_of(height=0.3, regraft=1), 9),
        (rates_of(height=0.3, regraft=1), 1),
        (rates_of(height=0.3, guided=2), 2),
        (rates_of(height=0.3, leap=3), 9),
        (rates_of(height=0.5, exchange=0.03, jump=4), 9),
    ],
    ids=["exchange", "regraft", "near regraft", "guided regraft", "leap", "jump"],
)
@pytest.mark.parametrize("name", ["prior_alone", "branch_rates", "yule", "calibrated"])
def test_each_move_keeps_the_posterior_and_its_running_score(name, rates, radius):
    trees, errors = blocks(name)(rates, radius, 40)
    z = z_scores({"tree": trees}, exact(name))
    # The last two are of numbered nodes, and only a regraft renumbers a clade that must stay.
    assert abs(z[:-2] if name == "calibrated" else z).max() < MAX_Z
    assert np.quantile(abs(errors), 0.9) < 0.01


@pytest.mark.parametrize("move", ["exchange", "regraft", "guided", "leap", "jump"])
def test_moves_keep_the_score_of_inherited_rates(move):
    trees, errors = blocks("inherited_rates")(rates_of(height=1, **{move: 2}), 9, 40)
    assert np.diff(trees.parent[:500], axis=0).any(axis=1).mean() > 0.1
    assert np.quantile(abs(errors), 0.9) < 0.01


@pytest.mark.parametrize("num_steps", [1, 3])
def test_a_block_is_as_likely_as_its_inverse(num_steps):
    trees, _ = blocks("branch_rates")(np.ones(len(STEPS)), 9, num_steps)
    series = np.asarray(jax.jit(jax.vmap(features))({"tree": trees})).T
    assert max(map(abs, flow_z_scores(series[series.std(axis=1) > 0.2]))) < MAX_Z


def shift_a_node(rng_key, tree):
    """Of a tip too, whose date may not allow it."""
    node, shift = random.randint(rng_key, (), 0, 9), 0.5 * random.normal(random.fold_in(rng_key, 1))
    return phylo.TimeTree(tree.parent, tree.heights.at[node].add(shift), tree.taxa, tree.present), 0


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("skygrid", marks=pytest.mark.slow),
        "skyline_and_relaxed_clock",
        pytest.param("birth_death_skyline", marks=pytest.mark.slow),
        pytest.param("traits_and_calibration", marks=pytest.mark.slow),
        pytest.param("inherited_rates", marks=pytest.mark.slow),
        "calibrated",
    ],
)
def test_whole_models(name):
    own = [phylo.CustomMove(shift_a_node)] * (name == "skygrid")
    moves = [phylo.Walker(), phylo.Regraft(), phylo.Jump(), *own]
    kernel = phylo.TreeNUTS(getattr(dated_models, name), moves)
    mcmc = MCMC(kernel, num_warmup=500, num_samples=10_000, progress_bar=False)
    mcmc.run(random.key(0), extra_fields=["block_accept_prob"])
    assert abs(z_scores(mcmc.get_samples(), exact(name))).max() < MAX_Z
    assert (phylo.move_summary(mcmc)["accepted"] > 0.05).all()
    assert mcmc.get_extra_fields()["diverging"].mean() < 0.01
    if name != "traits_and_calibration":  # The surrogate is the whole model.
        assert mcmc.get_extra_fields()["block_accept_prob"].mean() > 0.98


def test_no_length_of_another_tree_follows_the_coordinates_of_a_dated_one():
    state = phylo.TreeNUTS(dated_models.beside_an_unrooted_tree).init(random.key(0), 10)
    assert list(state.context.units["tree 2"].tilts) == ["rate"]


def test_gap_coordinates_have_their_inverse_and_jacobian():
    prior = phylo.BirthDeathSkyline(dated_models.VAGUE, [3.0, 0.5], 1.0, 0.4, 2.5, 0.9)
    coordinates = GapCoordinates(prior)

    def errors(key):
        tree = prior.sample(key)
        zero, spacing = coordinates.of(tree)
        x, spacing = spacing.redrawn(key, zero)
        rebuilt, log_jacobian = coordinates.tree(x, tree.parent, spacing)

        def heights(log_gaps):
            return coordinates.tree(x, tree.parent, spacing._replace(log_gaps=log_gaps))[0].heights

        expected = jnp.linalg.slogdet(jax.jacrev(heights)(spacing.log_gaps)[5:])[1] - x @ x / 8
        return jnp.append(rebuilt.heights - tree.heights, log_jacobian - expected), x

    found, redrawn = jax.jit(jax.vmap(errors))(random.split(random.key(0), 200))
    np.testing.assert_allclose(found, 0, atol=1e-6)
    assert redrawn.var() == pytest.approx(4, rel=0.15)  # As in the density above.


def test_a_start_meets_calibrations_that_the_data_contradict():
    taxa = [f"t{i}" for i in range(30)]
    truth = jax.jit(phylo.Yule(taxa, 1.0).sample)(random.key(0))
    codes = np.asarray(phylo.PhyloCTMC(truth, phylo.JC69(), 500, None, 0.1).sample(random.key(1)))

    def model():
        tips = phylo.TipDates(taxa, np.r_[-20.0, np.zeros(29)], np.zeros(30))
        tree = numpyro.sample("tree", phylo.Coalescent(tips, 50.0))
        phylo.calibration("tip", tree, taxa[:1], dist.Uniform(17.0, 18.0))
        phylo.monophyly("all", tree, taxa)
        phylo.monophyly("ingroup", tree, taxa[1:])
        phylo.calibration("young", tree, taxa[2:6], dist.Uniform(1.0, 1.1), monophyletic=True)
        phylo.calibration("old", tree, taxa[2:20], dist.Uniform(80.0, 81.0), monophyletic=True)
        phylo.calibration("loose", tree, taxa[-2:], date=dist.Uniform(-30.0, -29.0))
        numpyro.sample("sites", phylo.PhyloCTMC(tree, phylo.JC69(), 500, None, 0.01), obs=codes)

    tree = phylo.TreeNUTS(model).init(random.key(0), 0).z["_tree:tree"]
    assert all(tree.has_clade(each) for each in (taxa[1:], taxa[2:6], taxa[2:20]))
    heights = [tree.mrca_height(each) for each in (taxa[2:6], taxa[2:20], taxa[-2:])]
    np.testing.assert_allclose(heights, [1.05, 80.5, 29.5], rtol=0.05)


def test_the_start_finds_the_root_and_the_heights_of_a_clock_like_tree():
    tips = phylo.TipDates([f"t{i}" for i in range(30)], np.linspace(2000, 2020, 30))
    truth = jax.device_get(jax.jit(phylo.Coalescent(tips, 3.0).sample)(random.key(0)))
    plain = phylo.unrooted(
        phylo.Tree(truth.parent, 7 * truth.branch_lengths, tips.taxa), binary=True
    )

    @jax.jit
    def start(parent, changes, tips):
        parent, changes = rooted_by_dates(parent, changes, tips, np.zeros((30, 0), bool))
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


def test_a_walker_without_exchanges_dates_a_given_topology():
    """The given heights break a calibration."""
    moves = [phylo.Walker(interchange=False)]
    given = phylo.parse_newick("((((b:0.5,d:0.1):0.05,a:0.95):0.05,c:1):0.1,e:1);")
    given = phylo.dated(given, dated_models.EXACT)
    kernel = phylo.TreeNUTS(dated_models.calibrated, moves, init_tree=given)
    mcmc = MCMC(kernel, num_warmup=100, num_samples=300, progress_bar=False)
    mcmc.run(random.key(0))
    trees = mcmc.get_samples()["tree"]
    assert all(trees.has_clade(list(names)).all() for names in ("bd", "abd", "abcd"))
    assert trees.root_height.std() > 0.1
    with pytest.raises(ValueError, match="topology freely"):
        phylo.TreeNUTS(dated_models.calibrated, moves)


def test_moves_that_cannot_serve_are_refused():
    with pytest.raises(ValueError, match="dated tree needs Walker"):
        phylo.TreeNUTS(dated_models.yule, [phylo.Regraft()]).init(random.key(0), 0)
    with pytest.raises(ValueError, match="Leap needs a dated tree"):
        phylo.Leap().steps()

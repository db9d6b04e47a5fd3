"""What warm-up finds, and how it shares out work."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro.infer import MCMC

import numpyro_phylo as phylo
from numpyro_phylo.mcmc import tuning
from numpyro_phylo.mcmc.moves import Step
from numpyro_phylo.mcmc.state import Split, Tally


def two_peaked_alignment():
    """The second half is the first with taxa exchanged, so each tree has a twin as probable."""
    tree = phylo.parse_newick("((a,b),c,((d,e),((f,g),(h,(i,j)))));")
    tree = phylo.Tree(tree.parent, np.full(tree.num_branches, 0.04), tree.taxa)
    half = np.asarray(phylo.PhyloCTMC(tree, phylo.JC69(), 500).sample(random.key(0)))
    return phylo.Alignment(tree.taxa, np.vstack([half, half[:, [9, 1, 7, 5, 4, 3, 6, 2, 8, 0]]]))


def model(alignment, has_kappa=False):
    tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa))
    kappa = numpyro.sample("kappa", dist.LogNormal()) if has_kappa else 1.0
    sites = phylo.PhyloCTMC(tree, phylo.K80(kappa), alignment.num_sites)
    numpyro.sample("alignment", sites, obs=alignment)


def run(has_kappa=False, **options):
    kernel = phylo.TreeNUTS(model, **options)
    mcmc = MCMC(kernel, num_warmup=500, num_samples=2000, progress_bar=False)
    mcmc.run(
        random.key(0),
        two_peaked_alignment(),
        has_kappa,
        extra_fields=["num_steps", "block_accept_prob"],
    )
    return mcmc


def largest_gap_between_twins(mcmc):
    twin = str.maketrans("ajchdf", "jahcfd")
    trees = mcmc.get_samples()["tree"]
    return max(
        abs(share - trees.has_clade([name.translate(twin) for name in split]).mean())
        for split, share in phylo.split_frequencies(trees, 0.1).items()
    )


def test_jumps_cross_a_valley_that_local_moves_do_not():
    assert largest_gap_between_twins(run(moves=[phylo.Walker(), phylo.Regraft()])) > 0.9
    mcmc = run()
    assert largest_gap_between_twins(mcmc) < 0.1
    assert phylo.move_summary(mcmc).work.idxmax() == ("tree", "jump")
    fields = mcmc.get_extra_fields()
    assert (fields["num_steps"] > 0).mean() < 0.3  # NUTS has only lengths to move.
    assert fields["block_accept_prob"].min() > 0.99  # The energy stays up to date without it.


def test_a_cheap_model_moves_its_parameters_in_every_draw():
    mcmc = run(has_kappa=True)
    assert largest_gap_between_twins(mcmc) < 0.1
    assert (mcmc.get_extra_fields()["num_steps"] > 0).all()


def test_work_follows_benefit_and_a_given_rate_stays():
    steps = [
        Step("a", None, None),
        Step("b", None, None),
        Step("c", None, None),
        Step("d", None, 3),
    ]
    attempts, cost = np.full(4, 1e6), np.array([2.0, 20.0, 2.0, 2.0])
    tally = Tally(attempts, attempts, attempts, attempts * cost, np.array([50, 50, 0, 900]))
    rates = np.asarray(tuning.adapted_rates(steps, tally))
    work = rates * cost
    assert work[0] == pytest.approx(work[1], rel=0.1)
    assert 0 < work[2] < work[0] / 5
    assert rates[3] == 3


@pytest.mark.parametrize(
    ("needs_nuts", "num_blocks", "pruning_cost", "interval"),
    [(True, 1, 1e3, 1), (True, 1, 1e9, 8), (True, 200, 1e9, 1), (False, 1, 1e9, 64)],
)
def test_only_a_costly_nuts_step_is_made_to_wait(needs_nuts, num_blocks, pruning_cost, interval):
    demand = tuning.Demand(needs_nuts, 0.1, num_blocks, pruning_cost)
    assert tuning.adapted_split(Split(1.0, 1, 63.0), 63, demand, 0.1).nuts_interval == interval


def test_a_factor_that_ties_lengths_together_gets_nuts():
    def tied(alignment):
        tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa))
        numpyro.factor("tie", dist.Normal(0, 0.002).log_prob(jnp.diff(tree.branch_lengths[:5])))
        sites = phylo.PhyloCTMC(tree, phylo.JC69(), alignment.num_sites)
        numpyro.sample("alignment", sites, obs=alignment)

    mcmc = MCMC(phylo.TreeNUTS(tied), num_warmup=200, num_samples=20, progress_bar=False)
    mcmc.run(random.key(0), two_peaked_alignment(), extra_fields=["num_steps"])
    assert (mcmc.get_extra_fields()["num_steps"] > 0).all()


@pytest.mark.parametrize("num_warmup", [0, 1, 10, 1000, 50_000])
def test_nothing_is_tuned_after_warm_up(num_warmup):
    phases = tuning.phase_at(np.arange(num_warmup + 5), num_warmup)
    assert not any(np.any(field[num_warmup:]) for field in phases)
    assert phases.num_scouts.sum() == min(100, num_warmup // 5)

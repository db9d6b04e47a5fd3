import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import MCMC, Predictive
from numpyro.infer.util import log_density

import numpyro_phylo as phylo

TEXTS = ["(a:1,b:2,(c:3,d:4):5);", "(a:1,c:1,(b:1,d:2):1);", "(a:1,d:1,(b:1,c:1):1);"]
QUARTETS = phylo.stack_trees(map(phylo.parse_newick, TEXTS))
DAG = phylo.SubsplitDAG.from_trees(QUARTETS[:2], [4, 1])


def model():
    numpyro.sample("tree", phylo.SBN(DAG, branch_length=dist.Exponential(2.0)))


def assert_from_the_prior(trees, error):
    expected = {frozenset("cd"): 0.8, frozenset("bd"): 0.2}
    assert phylo.split_frequencies(trees) == pytest.approx(expected, abs=error)
    assert_allclose(np.mean(trees.branch_lengths), 0.5, atol=error)


def test_the_density_is_the_topology_times_the_lengths():
    lengths = phylo.GammaDirichlet(shape=3.0, inner_ratio=0.6)
    found = jax.jit(lambda prior: prior.log_prob(QUARTETS))(phylo.SBN(DAG, lengths))
    uniform = phylo.UniformTree(DAG.taxa, lengths).log_prob(QUARTETS)
    assert_allclose(np.exp(found - uniform) / 3, [0.8, 0.2, 0.0])


def test_predictive():
    assert_from_the_prior(Predictive(model, num_samples=4000)(random.key(0))["tree"], 0.025)


def test_a_fixed_topology_has_the_density_of_its_lengths():
    fixed = handlers.reparam(model, {"tree": phylo.FixedTopology(QUARTETS[1])})
    found = log_density(fixed, (), {}, {"tree_branch_lengths": np.ones(5)})[0]
    assert_allclose(found, 5 * (np.log(2) - 2))


def test_tree_nuts_starts_inside_the_dag_and_crosses_between_distant_trees():
    ladders = "(a,b,(c,(d,(e,(f,(g,h))))));", "(a,e,(h,(c,(g,(b,(f,d))))));"
    dag = phylo.SubsplitDAG.from_trees(map(phylo.parse_newick, ladders), [3, 1], estimator="ccd2")
    kernel = phylo.TreeNUTS(lambda: numpyro.sample("tree", phylo.SBN(dag)))
    mcmc = MCMC(kernel, num_warmup=100, num_samples=2000, progress_bar=False)
    mcmc.run(random.key(0))
    trees = mcmc.get_samples()["tree"]
    assert np.isfinite(dag.log_prob(trees)).all()
    assert_allclose(trees.has_clade(["a", "b"]).mean(), 0.75, atol=0.04)
    assert_allclose(trees.branch_lengths.mean(), 0.1, rtol=0.05)


def test_mistakes_are_explained():
    with pytest.raises(TypeError, match="from_trees"):
        phylo.SBN(QUARTETS)
    with pytest.raises(ValueError, match="rooted=False"):
        phylo.SBN(phylo.SubsplitDAG.from_trees(phylo.parse_newick("((a,b),c);"), rooted=True))

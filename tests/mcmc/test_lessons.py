from functools import partial

import jax
import pytest
from jax import random
from numpyro.infer import MCMC

import numpyro_phylo as phylo
from numpyro_phylo.mcmc.tour.clades import taxon_keys
from tests.mcmc import small_models
from tests.mcmc.enumeration import assert_agrees, enumerated_means

TAXA = small_models.data(6).taxa


def test_jumps_learn_a_given_dag_and_the_chain_stays_exact():
    """Its taxa are in another order. Both trees have the clade of c and f."""
    trees = map(phylo.parse_newick, ["((f,c),(e,b),(d,a));", "((f,c),(e,d),(b,a));"])
    dag = phylo.SubsplitDAG.from_trees(trees)
    model = partial(small_models.with_data, 6)
    kernel = phylo.TreeNUTS(model, [phylo.Walker(), phylo.Jump(dag=dag)])
    mcmc = MCMC(kernel, num_warmup=20, num_samples=12_000, progress_bar=False)
    mcmc.run(random.key(0))
    assert_agrees(mcmc.get_samples(), enumerated_means(model, TAXA, 2_000))

    guide, keys = jax.device_get(mcmc.last_state.tuning["tree"].guide), taxon_keys(6)
    slot = guide.clades == keys[2] ^ keys[5]
    assert guide.clade_counts[slot] > 450 and guide.visits[slot] < guide.num_visits < 100
    assert 0.2 < guide.means[slot] < 0.6  # The cube root of a length.


def test_refusals():
    rooted = phylo.SubsplitDAG.from_trees(phylo.parse_newick("((a,b),c);"), rooted=True)
    with pytest.raises(ValueError, match="both unrooted"):
        phylo.GuidedRegraft(dag=rooted)
    with pytest.raises(TypeError, match="SubsplitDAG"):
        phylo.Jump(dag="dag.nex")

import numpy as np
import numpyro
import pytest
from jax import random
from scipy import stats

import numpyro_phylo as phylo
from numpyro_phylo.diagnostics.predictive import STATISTICS

TREE = phylo.parse_newick("(a:0.01,b:0.01,(c:0.3,d:0.6):0.2);")


def model(alignment):
    scale = numpyro.sample("scale", numpyro.distributions.LogNormal())
    sites = phylo.PhyloCTMC(TREE, phylo.JC69(), 2000, clock_rate=scale)
    numpyro.sample("alignment", sites, obs=alignment)


def test_the_statistics():
    alignment = phylo.Alignment.from_sequences({"a": "AAAC", "b": "AAGT", "c": "AA-G"})
    counts = [[3, 1, 0, 0], [2, 0, 1, 1], [2, 0, 1, 0]]
    expected = [-6 * np.log(2), 7 / 4, 0.5, stats.chi2_contingency(counts).statistic]
    assert [statistic(alignment) for statistic in STATISTICS.values()] == pytest.approx(expected)


def test_only_a_wrong_model_stands_out():
    codes = np.array(phylo.PhyloCTMC(TREE, phylo.JC69(), 2000).sample(random.key(0)))
    codes[:800, 3] = 4
    alignment = phylo.Alignment(TREE.taxa, codes).select_taxa(list("dcba"))

    def check(scale):
        draws = phylo.Posterior.of({"scale": np.full((2, 5), scale)}).with_model(model, alignment)
        return phylo.predictive_checks(random.key(1), draws, num_draws=100)["p"]["alignment"]

    assert check(1.0).between(0.01, 0.99).all()
    assert check(0.7)["share of constant sites"] == 1
    with pytest.raises(ValueError, match="no model"):
        phylo.predictive_checks(random.key(1), {"scale": np.ones((2, 5))})

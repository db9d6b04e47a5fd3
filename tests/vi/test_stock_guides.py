import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro.infer import Trace_ELBO, autoguide
from scipy import integrate

import numpyro_phylo as phylo
from tests.vi.small_guides import svi_for, z_score

PAIR = phylo.Alignment.from_sequences({"a": "A" * 40, "b": "A" * 30 + "C" * 10})


def dated_pair():
    numpyro.sample("idle", dist.Gamma(3.0))  # A flow needs two numbers.
    tree = numpyro.sample("tree", phylo.Coalescent({"a": 0.0, "b": -0.1}, 0.5))
    numpyro.sample("alignment", phylo.PhyloCTMC(tree, phylo.JC69(), 40), obs=PAIR)


def test_a_flow_on_a_fixed_dated_tree_gives_the_evidence_of_quadrature():
    def density(wait):
        same = 0.25 + 0.75 * np.exp(-4 * (2 * wait + 0.1) / 3)
        return 2 * np.exp(-2 * wait) * same**30 * ((1 - same) / 3) ** 10 * 1e15

    exact = np.log(integrate.quad(density, 0, 5)[0] / 1e15) - 40 * np.log(4)
    fixed = phylo.FixedTopology(phylo.parse_newick("(a,b);"))
    guide = autoguide.AutoIAFNormal(numpyro.handlers.reparam(dated_pair, {"tree": fixed}))
    params = svi_for(guide, Trace_ELBO(), 0.01).run(random.key(0), 4000, progress_bar=False).params
    found = phylo.importance_sampling(random.key(1), guide, params)
    assert abs(z_score(found, phylo.Evidence(exact, 0.0))) < 3.5 and found.standard_error < 0.02


def wide():
    numpyro.sample("x", dist.Normal(0.0, 3.0).expand([4]))


def narrow():
    numpyro.sample("x", dist.Normal().expand([4]))


def test_a_poor_guide_is_called_one_and_gives_no_evidence():
    with pytest.warns(UserWarning, match=r"Do not trust.*Pareto k"):
        assert not phylo.reweight(random.key(0), narrow, {}, model=wide).is_reliable
    with pytest.raises(ValueError, match=r"too far from the posterior.*stepping_stone"):
        phylo.importance_sampling(random.key(0), narrow, {}, model=wide)


def test_resampling_follows_the_weights():
    weighted = phylo.reweight(random.key(0), wide, {}, model=narrow, num_draws=20_000)
    assert weighted.resample(random.key(1), 5000)["x"].std() == pytest.approx(1, abs=0.05)
    assert weighted.ess / 20_000 == pytest.approx((17 / 81) ** 2, rel=0.15)


def test_a_point_estimate_has_no_weights():
    def point():
        numpyro.sample("x", dist.Delta(np.zeros(4)).to_event())

    with pytest.raises(ValueError, match="at a point"):
        phylo.reweight(random.key(0), point, {}, model=narrow)
    with pytest.raises(ValueError, match="model="):
        phylo.reweight(random.key(0), point, {})

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from jax import random
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats

import numpyro_phylo as phylo

TREE = phylo.dated(phylo.parse_newick("(((a:1,b:2):0.5,c:1):3,d:0.2);"))
TIMES = np.asarray(TREE.branch_lengths)


def changes(rates):
    logs = jnp.log(jnp.append(rates, 2.0))
    return logs[:-1] - logs[TREE.parent[:-1]]


def local_change(steps):
    return stats.cauchy(0, 0.3).logpdf(np.sinh(steps)) + np.log(np.cosh(steps))


CLOCKS = [
    (phylo.autocorrelated_clock, stats.norm(0, 0.3 * TIMES**0.5).logpdf),
    (phylo.local_clocks, local_change),
]


def draw(clock, seed):
    return handlers.seed(clock, seed)("rates", TREE, 2.0, 0.3)


@pytest.mark.parametrize(("clock", "expected"), CLOCKS)
@pytest.mark.parametrize("seed", range(3))
def test_the_deviations_give_each_change_its_density(clock, expected, seed):
    def changes_at(x):
        return changes(draw(handlers.substitute(clock, {"rates_deviations": x}), 0))

    x = 3 * random.normal(random.key(seed), (6,))
    found = log_density(clock, ("rates", TREE, 2.0, 0.3), {}, {"rates_deviations": x})[0]
    found -= np.linalg.slogdet(jax.jacfwd(changes_at)(x))[1]
    assert found == pytest.approx(expected(changes_at(x)).sum())


def test_draws_have_the_stated_distributions():
    keys = random.split(random.key(0), 3000)
    drifting, local, relaxed = (
        jax.vmap(lambda key, clock=clock: draw(clock, key))(keys)
        for clock in (phylo.autocorrelated_clock, phylo.local_clocks, phylo.relaxed_clock)
    )
    for values, law in [
        (jax.vmap(changes)(drifting) / TIMES**0.5, stats.norm(0, 0.3)),
        (np.sinh(jax.vmap(changes)(local)), stats.cauchy(0, 0.3)),
        (relaxed, stats.lognorm(0.3, scale=2 * np.exp(-0.045))),
    ]:
        assert stats.kstest(np.ravel(values), law.cdf).pvalue > 1e-3


def test_what_cannot_be_inherited_is_refused():
    with pytest.raises(ValueError, match="from a root"):
        phylo.local_clocks("rates", phylo.parse_newick("(a:1,b:1,c:1);"), 1.0, 0.1)
    with pytest.raises(ValueError, match="sigma"):
        phylo.autocorrelated_clock("rates", TREE, 1.0, -0.1)
    with pytest.raises(ValueError, match="plate"), numpyro.plate("genes", 2):
        draw(phylo.local_clocks, 0)

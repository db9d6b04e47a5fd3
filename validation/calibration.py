"""Simulation-based calibration of TreeNUTS (Talts et al. 2018).

    python -m validation.calibration

Each replicate draws every site of the model from its prior, and samples the posterior given the
simulated alignment. If the sampler is exact, the rank of each true value among the draws is
uniform. The exit status is 1 if a chi-squared test rejects that at 0.01, over all quantities.
"""

import argparse
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import random
from numpyro import handlers
from numpyro.infer import MCMC
from numpyro.infer.util import compute_log_probs
from scipy import stats

import numpyro_phylo as phylo

TAXA, DATA = tuple("abcdefgh"), ("alignment", "cases")
NUM_SITES, NUM_DRAWS, THINNING, NUM_BINS = 80, 99, 4, 10


def model():
    rate = numpyro.sample("rate", dist.Gamma(8.0, 0.5))
    tree = numpyro.sample("tree", phylo.UniformTree(TAXA, dist.Gamma(1.5, rate)))
    rates = numpyro.sample("rates", dist.Dirichlet(2 * jnp.ones(6)))
    freqs = numpyro.sample("freqs", dist.Dirichlet(4 * jnp.ones(4)))
    shape = numpyro.sample("shape", dist.LogNormal(0.0, 0.7))
    invariant = numpyro.sample("invariant", dist.Beta(2.0, 8.0))
    site_rates = phylo.InvariantSites(invariant, phylo.GammaRates(shape, 4))
    sites = phylo.PhyloCTMC(tree, phylo.GTR(rates, freqs), NUM_SITES, site_rates)
    numpyro.sample("alignment", sites)


def quantities(values):
    tree = values["tree"]
    cherries = (tree.parent[: len(TAXA), None] == tree.parent[: len(TAXA)]).sum()
    return {
        "total length": tree.total_length,
        "first tip's length": tree.branch_lengths[0],
        "shortest inner branch": tree.branch_lengths[len(TAXA) :].min(),
        "clade a b": tree.has_clade(["a", "b"]) * 1.0,
        "cherries": cherries * 1.0,
        "rate AG": values["rates"][1],
        "frequency of C": values["freqs"][1],
    } | {name: values[name] for name in ("rate", "shape", "invariant")}


def replicate(model, quantities, key):
    """The rank of each true quantity, and of the alignment's log likelihood."""
    truth_key, chain_key, tie_key = random.split(key, 3)
    trace = handlers.trace(handlers.seed(model, truth_key)).get_trace()
    truth = {name: site["value"] for name, site in trace.items()}
    seen = handlers.condition(model, {name: truth.pop(name) for name in DATA if name in truth})

    def measure(values):
        likelihood = compute_log_probs(seen, (), {}, values)[0]["alignment"]
        return quantities(values) | {"log likelihood": likelihood}

    options = {"num_samples": NUM_DRAWS * THINNING, "thinning": THINNING, "progress_bar": False}
    mcmc = MCMC(phylo.TreeNUTS(seen), num_warmup=200, **options)
    mcmc.run(chain_key)
    drawn = jax.lax.map(measure, mcmc.get_samples())
    tie_break = random.uniform(tie_key, (NUM_DRAWS + 1,))
    wins_tie = tie_break[1:] < tie_break[0]
    return {
        name: ((drawn[name] < true) | ((drawn[name] == true) & wins_tie)).sum()
        for name, true in measure(truth).items()
    }


def rank_counts(model, quantities, num_replicates):
    run = jax.jit(partial(replicate, model, quantities))
    ranks = [jax.device_get(run(key)) for key in random.split(random.key(0), num_replicates)]
    bins = {name: [each[name] * NUM_BINS // (NUM_DRAWS + 1) for each in ranks] for name in ranks[0]}
    return {name: np.bincount(each, minlength=NUM_BINS) for name, each in bins.items()}


def report(counts) -> int:
    print("| Quantity | Ranks by tenth | p |\n| --- | --- | --- |")
    p_values = {name: stats.chisquare(each).pvalue for name, each in counts.items()}
    for name, each in counts.items():
        print(f"| {name} | {' '.join(map(str, each))} | {p_values[name]:.3f} |")
    return int(min(p_values.values()) * len(p_values) < 0.01)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=500)
    numpyro.enable_x64()
    return report(rank_counts(model, quantities, parser.parse_args().replicates))


if __name__ == "__main__":
    raise SystemExit(main())

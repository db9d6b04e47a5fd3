"""Simulation-based calibration of TreeNUTS on dated trees, as in `validation.calibration`.

python -m validation.dated_calibration
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import numpyro_phylo as phylo
from examples.dated import cases, renewal
from validation.calibration import rank_counts, report

TAXA, NUM_SITES = tuple("abcdefghij"), 100
EXACT = phylo.TipDates(TAXA, 2020 - np.array([0, 0, 0.1, 0.3, 0.3, 0.5, 0.8, 0.9, 1.2, 1.5]))
VAGUE = phylo.TipDates(TAXA, EXACT.earliest - np.eye(10)[[2, 5]].sum(axis=0), EXACT.latest)


def observe(tree, clock=None, spread=None):
    rate = numpyro.sample("rate", dist.LogNormal(-2.5, 0.5))
    if clock:
        rate = clock("rates", tree, rate, numpyro.sample("spread", dist.LogNormal(spread, 0.5)))
    substitution = phylo.K80(numpyro.sample("kappa", dist.LogNormal(1.0, 0.5)))
    numpyro.sample("alignment", phylo.PhyloCTMC(tree, substitution, NUM_SITES, None, rate))


def skygrid():
    logs = numpyro.sample("log sizes", dist.GaussianRandomWalk(0.6, 4))
    observe(numpyro.sample("tree", phylo.Coalescent(VAGUE, phylo.Skygrid(jnp.exp(logs), 1.8))))


def skyline():
    sizes = numpyro.sample("sizes", dist.LogNormal(0.0, 0.8).expand([3]))
    observe(numpyro.sample("tree", phylo.Coalescent(VAGUE, phylo.Skyline(sizes))))


def birth_death_skyline():
    numbers = numpyro.sample("R", dist.LogNormal(0.4, 0.5).expand([3]))
    share = numpyro.sample("sampled", dist.Beta(2.0, 4.0))
    origin = 1.5 + numpyro.sample("before", dist.LogNormal(0.0, 0.5))
    prior = phylo.BirthDeathSkyline(EXACT, numbers, 1.5, share, origin, 1.4, conditioning="dates")
    observe(numpyro.sample("tree", prior))


def with_clock(clock, spread):
    def model():
        size = numpyro.sample("size", dist.LogNormal(0.0, 0.5))
        observe(numpyro.sample("tree", phylo.Coalescent(EXACT, size)), clock, spread)

    return model


def joint_epidemic():
    """The renewal example, whose level, factor and rate are held near what such a tree can show."""
    dates = 2020 - cases.WEEK * np.arange(17)[::-1]
    tips = phylo.TipDates(TAXA, dates[7:])
    generation_time = renewal.weekly_generation_time(*renewal.EBOLA)
    priors = {"level": (3.0, 0.5), "factor": (1.0, 0.7), "rate": (-1.5, 0.5)}

    class Narrowed(numpyro.primitives.Messenger):
        def process_message(self, site):
            if site["name"] in priors:
                site["fn"] = dist.LogNormal(*priors[site["name"]])

    with Narrowed():
        renewal.model(tips, cases.Weeks(dates, None), generation_time, num_sites=NUM_SITES)


MODELS = {
    "skygrid": skygrid,
    "skyline": skyline,
    "birth-death skyline": birth_death_skyline,
    "relaxed clock": with_clock(phylo.relaxed_clock, -0.7),
    "autocorrelated clock": with_clock(phylo.autocorrelated_clock, -0.7),
    "local clocks": with_clock(phylo.local_clocks, -2.5),
    "joint epidemic": joint_epidemic,
}


def quantities(values):
    tree, found = values["tree"], {}
    for name, value in values.items():
        if not name.startswith(("tree", "rates", "expected")):
            found[name] = jnp.ravel(value)[jnp.size(value) // 2]
    if "rates" in values:
        found["first tip's rate"] = values["rates"][0]
    return found | {
        "root height": tree.root_height,
        "total length": tree.total_length,
        "third tip's length": tree.branch_lengths[2],
        "ancestor of a and j": tree.mrca_height(["a", "j"]),
        "clade a b": tree.has_clade(["a", "b"]) * 1.0,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    options, counts = parser.parse_args(), {}
    numpyro.enable_x64()
    for name in options.models:
        jax.clear_caches()
        found = rank_counts(MODELS[name], quantities, options.replicates)
        counts |= {f"{name}: {quantity}": each for quantity, each in found.items()}
    return report(counts)


if __name__ == "__main__":
    raise SystemExit(main())

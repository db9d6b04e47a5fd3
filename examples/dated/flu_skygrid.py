"""Estimate the population size of a virus through time, with a skygrid and a relaxed clock.

python -m examples.dated.flu_skygrid --help
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import numpyro_phylo as phylo
from examples.dated import common

NUM_CELLS = 24


def model(tips, years, alignment=None):
    level = numpyro.sample("level", dist.Normal(0.0, 3.0))
    roughness = numpyro.sample("roughness", dist.LogNormal(-0.7, 0.5))
    steps = numpyro.sample("steps", dist.Normal().expand([NUM_CELLS - 1]))
    walk = roughness * jnp.append(0.0, steps.cumsum())
    sizes = numpyro.deterministic("sizes", jnp.exp(level + walk - walk.mean()))
    tree = numpyro.sample("tree", phylo.Coalescent(tips, phylo.Skygrid(sizes, years)))
    rate = numpyro.sample("rate", dist.LogNormal(-6.0, 2.0))
    sigma = numpyro.sample("sigma", dist.Exponential(3.0))
    common.observe_genomes(tree, phylo.relaxed_clock("rates", tree, rate, sigma), alignment)


def simulated(seed):
    tips, steps = common.tips_at(np.linspace(2012, 2020, 100)), np.cos(np.arange(23) / 2)
    truth = {"level": 0.5, "roughness": 0.6, "steps": steps, "rate": 0.004, "sigma": 0.3}
    return tips, common.simulate(seed, truth, model, tips, 8.0)


def main(options):
    alignment, tips, truth = common.load(options, simulated)
    years = tips.present - tips.earliest.min()
    if not years:
        raise phylo.InputError("The samples all have one date, which says nothing of the rate.")
    samples = common.fit(options, model, tips, years, alignment)
    dates = tips.present - (np.arange(NUM_CELLS) + 0.5) * years / (NUM_CELLS - 1)
    figure, ax = common.panels(1)
    label = "Effective size × generation time"
    common.draw_band(ax, dates, samples["sizes"], truth.get("sizes"), label, "log")
    return figure


if __name__ == "__main__":
    common.run(main, common.parser_for(__doc__))

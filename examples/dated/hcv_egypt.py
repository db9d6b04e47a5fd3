"""Date an epidemic's rise from samples of one year, as was done for hepatitis C in Egypt.

    python -m examples.dated.hcv_egypt --help

The population curve is an ordinary function, and the clock rate is known from other data.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import numpyro_phylo as phylo
from examples.dated import common

RATE = 7.9e-4  # For the E1 gene (Pybus et al. 2003).
PARAMETERS = "size_before", "size_after", "years_ago", "duration"


def curve(size_before, size_after, years_ago, duration):
    """On a log scale, three quarters of the rise takes `duration`."""
    rise = size_after / size_before
    return lambda height: size_before * rise ** jax.nn.sigmoid(4 * (years_ago - height) / duration)


def model(tips, rate, alignment=None):
    size_before = numpyro.sample("size_before", dist.LogNormal(6.0, 2.0))
    size_after = numpyro.sample("size_after", dist.LogNormal(8.0, 2.0))
    years_ago = numpyro.sample("years_ago", dist.LogNormal(4.0, 1.0))
    duration = numpyro.sample("duration", dist.LogNormal(3.0, 0.5))
    sizes = curve(size_before, size_after, years_ago, duration)
    common.observe_genomes(numpyro.sample("tree", phylo.Coalescent(tips, sizes)), rate, alignment)


def simulated(seed):
    tips = common.tips_at(np.full(60, 1993.5))
    truth = dict(zip(PARAMETERS, (200.0, 8000.0, 55.0, 20.0), strict=True))
    return tips, common.simulate(seed, truth, model, tips, RATE)


def main(options):
    alignment, tips, truth = common.load(options, simulated)
    samples = common.fit(options, model, tips, options.rate, alignment)
    heights = jnp.linspace(0, 3 * jnp.median(samples["years_ago"]), 200)

    def sizes(values):
        return curve(*(jnp.asarray(values[name])[..., None] for name in PARAMETERS))(heights)

    figure, ax = common.panels(1)
    label, true_sizes = "Effective size × generation time", sizes(truth) if truth else None
    common.draw_band(ax, tips.present - heights, sizes(samples), true_sizes, label, "log")
    return figure


if __name__ == "__main__":
    parser = common.parser_for(__doc__)
    parser.add_argument("--rate", type=float, default=RATE, help="for a site in a year")
    common.run(main, parser)

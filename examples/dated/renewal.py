"""Estimate one R(t) from weekly case counts and genomes, with a renewal equation.

python -m examples.dated.renewal --help
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats

import numpyro_phylo as phylo
from examples.dated import cases, common
from examples.dated.cases import WEEK
from examples.dated.outbreaks import outbreak

EBOLA = 15.3, 9.3  # The mean and standard deviation of its generation time, in days.
WEEKS_PER_KNOT, ROUGHNESS = 4, 0.25


def weekly_generation_time(mean, deviation):
    days = stats.gamma((mean / deviation) ** 2, scale=deviation**2 / mean)
    shares = np.diff(days.cdf(np.arange(10.5, days.ppf(0.995) + 14, 7)), prepend=0.0)
    return shares / shares.sum()


def epidemic(num_weeks, generation_time):
    """Infections are counted in reported cases, since a share reported cannot be told apart."""
    knots = np.arange(0, num_weeks + WEEKS_PER_KNOT - 1, WEEKS_PER_KNOT)
    first = numpyro.sample("first_log_R", dist.Normal(0.4, 0.5))
    steps = numpyro.sample("steps", dist.Normal(0.0, ROUGHNESS).expand([len(knots) - 1]))
    logs = jnp.interp(np.arange(num_weeks), knots, jnp.append(first, steps).cumsum())
    numbers = numpyro.deterministic("R", jnp.exp(logs))
    # The mean level is far better known than the seeds are, so it is what is sampled.
    course = phylo.renewal(numbers, generation_time, jnp.ones(len(generation_time)))
    level = numpyro.sample("level", dist.LogNormal(3.0, 2.0))
    return numpyro.deterministic("expected", level * course / jnp.exp(jnp.log(course).mean()))


def genealogy(tips, dates, infections, generation_time, alignment, num_sites=1000):
    prevalence = phylo.prevalence_of(infections, np.cumsum(generation_time[::-1])[::-1])
    # Unreported cases make the effective size larger, and superspreading makes it smaller.
    factor = numpyro.sample("factor", dist.LogNormal(0.0, 2.0))
    sizes = factor * phylo.coalescent_size(infections / WEEK, prevalence)
    curve = phylo.PiecewiseLinear(tips.present - dates, sizes)
    tree = numpyro.sample("tree", phylo.Coalescent(tips, curve))
    rate = numpyro.sample("rate", dist.LogNormal(-6.0, 2.0))
    common.observe_genomes(tree, rate, alignment, num_sites)


def model(tips, weeks, generation_time, alignment=None, num_sites=1000):
    infections = epidemic(len(weeks.dates), generation_time)
    cases.observe_cases(infections, weeks.counts)
    genealogy(tips, weeks.dates, infections, generation_time, alignment, num_sites)


def simulated(seed):
    """R falls from 2 to 0.7, one case in twenty is reported, and 100 are sequenced."""
    rng, generation_time = np.random.default_rng(seed), weekly_generation_time(*EBOLA)
    dates, numbers = 2024 + WEEK * np.arange(41), np.interp(np.arange(41), [16, 32], [2.0, 0.7])
    tips = common.tips_at(dates[np.linspace(16, 40, 100).astype(int)])
    infections, tree = outbreak(rng, dates, numbers, generation_time, tips)
    counts = rng.binomial(infections, 0.05 * rng.gamma(5, 1 / 5, len(dates)))
    truth = common.simulate(seed, {}, common.observe_genomes, tree, 0.04, None, 400)
    return tips, truth | {"R": numbers, "weeks": cases.Weeks(dates, counts)}


def main(options):
    alignment, tips, truth = common.load(options, simulated)
    weeks = truth["weeks"] if truth else cases.read_weeks(options.cases, tips)
    generation_time = weekly_generation_time(*options.generation_time)
    samples = common.fit(options, model, tips, weeks, generation_time, alignment)
    return cases.draw_epidemic(weeks, samples, truth)


if __name__ == "__main__":
    parser, text = cases.parser_for(__doc__), "its mean and deviation in days; by default Ebola's"
    parser.add_argument("--generation-time", nargs=2, type=float, default=EBOLA, help=text)
    common.run(main, parser, "cases")

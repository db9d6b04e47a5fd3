"""Fit an SEIR model to weekly case counts and genomes. It needs diffrax.

python -m examples.dated.seir --help
"""

import diffrax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import numpyro_phylo as phylo
from examples.dated import cases, common
from examples.dated.cases import WEEK

EBOLA = 10.0, 6.0  # Mean days before becoming infectious, and then of being so.


def solve(num_weeks, days, basic_number, first_share):
    """The shares that are susceptible, exposed and infectious in each week, by their logs."""
    onset, recovery = 7 / np.asarray(days)

    def slopes(_, logs, __):
        susceptible, exposed, infectious = jnp.exp(logs)
        force = basic_number * recovery * infectious
        growth = force * susceptible / exposed - onset, onset * exposed / infectious - recovery
        return jnp.array([-force, *growth])

    start = jnp.log(jnp.array([1 - 2 * first_share, first_share, first_share]))
    weeks, step = np.arange(float(num_weeks)), 1 / np.ceil(onset + recovery)
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(slopes),
        diffrax.Bosh3(),
        t0=0.0,
        t1=weeks[-1],
        dt0=step,
        y0=start,
        saveat=diffrax.SaveAt(ts=weeks),
        max_steps=int(num_weeks / step),
        throw=False,
    )
    return jnp.exp(solution.ys).T


def model(tips, weeks, days, alignment=None):
    basic_number = numpyro.sample("R0", dist.LogNormal(0.6, 0.4))
    population = numpyro.sample("population", dist.LogNormal(9.0, 2.0))
    seeds = numpyro.sample("seeds", dist.LogNormal(0.0, 1.0))
    first_share = seeds / (population + 2 * seeds)
    susceptible, exposed, infectious = solve(len(weeks.dates), days, basic_number, first_share)
    numbers = numpyro.deterministic("R", basic_number * susceptible)
    infections = population * numbers * infectious * 7 / days[1]

    reported = numpyro.sample("reported", dist.Beta(1.5, 1.5))
    onsets = population * exposed * 7 / days[0]
    cases.observe_cases(numpyro.deterministic("expected", reported * onsets), weeks.counts)

    sizes = phylo.coalescent_size(infections / WEEK, population * (exposed + infectious))
    curve = phylo.PiecewiseLinear(tips.present - weeks.dates, sizes)
    tree = numpyro.sample("tree", phylo.Coalescent(tips, curve))
    common.observe_genomes(tree, numpyro.sample("rate", dist.LogNormal(-6.0, 2.0)), alignment)


def simulated(seed):
    weeks = cases.Weeks(2024 + WEEK * np.arange(40), None)
    tips = common.tips_at(np.linspace(weeks.dates[14], weeks.dates[-1], 60))
    truth = {"R0": 2.0, "population": 5000.0, "seeds": 1.0, "reported": 0.2, "rate": 0.02}
    truth = common.simulate(seed, truth | {"concentration": 10.0}, model, tips, weeks, EBOLA)
    return tips, truth | {"weeks": weeks._replace(counts=np.asarray(truth["cases"]))}


def main(options):
    alignment, tips, truth = common.load(options, simulated)
    weeks = truth["weeks"] if truth else cases.read_weeks(options.cases, tips)
    samples = common.fit(options, model, tips, weeks, tuple(options.days), alignment)
    return cases.draw_epidemic(weeks, samples, truth)


if __name__ == "__main__":
    parser, text = cases.parser_for(__doc__), "latent and infectious; by default Ebola's"
    parser.add_argument("--days", nargs=2, type=float, default=EBOLA, help=text)
    common.run(main, parser, "cases")

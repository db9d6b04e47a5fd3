"""Does the renewal example cover the true R(t), and gain from having both sources?

    python -m validation.joint_epidemic

Outbreaks are simulated person by person, so they do not follow the model exactly. R is scored from
week 12, by which they have left chance behind. The exit status is 1 unless the joint 95% intervals
cover it 90% of the time, and are the narrowest.
"""

import argparse
from functools import partial

import jax
import numpy as np
import numpyro
from jax import random
from numpyro.infer import MCMC

import numpyro_phylo as phylo
from examples.dated import cases, renewal

FIRST_WEEK, SOURCES = 12, ("Cases", "Genomes", "Both")
GENERATION_TIME = renewal.weekly_generation_time(*renewal.EBOLA)


def model(source, tips, weeks, alignment):
    infections = renewal.epidemic(len(weeks.dates), GENERATION_TIME)
    if source != "Genomes":
        cases.observe_cases(infections, weeks.counts)
    if source != "Cases":
        renewal.genealogy(tips, weeks.dates, infections, GENERATION_TIME, alignment)


def interval(source, tips, dates, key, counts, alignment):
    mcmc = MCMC(phylo.TreeNUTS(model), num_warmup=250, num_samples=1000, progress_bar=False)
    mcmc.run(key, source, tips, cases.Weeks(dates, counts), alignment)
    return jax.numpy.quantile(mcmc.get_samples()["R"], np.array([0.025, 0.975]), axis=0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=12)
    numpyro.enable_x64()
    outbreaks = [renewal.simulated(seed) for seed in range(parser.parse_args().replicates)]
    (tips, truth), found = outbreaks[0], {}
    print("| Data | Coverage | Mean width, in log R | Outbreaks where Both is narrower |")
    print("| --- | --- | --- | --- |")
    for source in reversed(SOURCES):
        fit = jax.jit(partial(interval, source, tips, truth["weeks"].dates))
        ends = [
            fit(random.key(i), each["weeks"].counts, each["alignment"])
            for i, (_, each) in enumerate(outbreaks)
        ]
        low, high = np.moveaxis(np.array(ends) / truth["R"], 1, 0)[..., FIRST_WEEK:]
        found[source] = coverage, widths = (
            ((low < 1) & (high > 1)).mean(),
            np.log(high / low).mean(1),
        )
        wins = (found["Both"][1] < widths).sum()
        print(f"| {source} | {coverage:.2f} | {widths.mean():.3f} | {wins} |", flush=True)
    narrowest = min(found, key=lambda source: found[source][1].mean())
    return int(found["Both"][0] < 0.9 or narrowest != "Both")


if __name__ == "__main__":
    raise SystemExit(main())

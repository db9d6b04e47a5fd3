"""Compare long TreeNUTS runs on five dated taxa with weighted draws from the prior.

    python -m validation.dated_posteriors

Each row gives the largest z-score over the probabilities of all clades and the means of heights,
dates and parameters. The exit status is 1 if any is past 4.5.
"""

import argparse

import jax
import numpy as np
import numpyro
from jax import random
from numpyro.infer import MCMC

import numpyro_phylo as phylo
from tests.mcmc import dated_models
from tests.mcmc.enumeration import MAX_Z

RUNS = [
    ("branch_rates", 1),
    ("skygrid", 1),
    ("skygrid", 3),
    ("skyline_and_relaxed_clock", 1),
    ("birth_death_skyline", 1),
    ("traits_and_calibration", 1),
    ("calibrated", 1),
    ("inherited_rates", 1),
    ("beside_an_unrooted_tree", 1),
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=50_000)
    draws, worst = parser.parse_args().draws, 0.0
    numpyro.enable_x64()
    print("| Model | Temperatures | Means | Largest z |\n|" + " --- |" * 4)
    for name, num_temperatures in RUNS:
        jax.clear_caches()
        model = getattr(dated_models, name)
        kernel = phylo.TreeNUTS(model, num_temperatures=num_temperatures)
        mcmc = MCMC(kernel, num_warmup=1000, num_samples=draws, progress_bar=False)
        mcmc.run(random.key(1))
        exact = dated_models.weighted_means(model, 5 * draws)
        z = abs(dated_models.z_scores(mcmc.get_samples(), exact))
        worst = np.max([worst, *z])
        print(f"| {name} | {num_temperatures} | {len(z)} | {z.max():.1f} |", flush=True)
    return int(not worst < MAX_Z)


if __name__ == "__main__":
    raise SystemExit(main())

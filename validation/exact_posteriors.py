"""Compare long TreeNUTS runs with enumerated posteriors, for each move alone and for the mix.

    python -m validation.exact_posteriors

Each row gives the largest z-score over all topology probabilities and the means of lengths and
parameters. The exit status is 1 if any is past 4.5.
"""

import argparse
from functools import partial

import jax
import numpy as np
import numpyro
from jax import random
from numpyro.infer import MCMC

import numpyro_phylo as phylo
from examples.custom_move import swap_taxa
from tests.mcmc import small_models
from tests.mcmc.enumeration import MAX_Z, enumerated_means, z_scores

SAMPLERS = {
    "default": {},
    "interchange": {"moves": [phylo.Walker(lengths=False)]},
    "walker": {"moves": [phylo.Walker()]},
    "regraft": {"moves": [phylo.Regraft(0.5, radius=None)]},
    "near regraft": {"moves": [phylo.Regraft(0.5, radius=1)]},
    "guided regraft": {"moves": [phylo.GuidedRegraft(1.0, radius=2)]},
    # Jumps alone are refused, since they stay in the DAG. Here they make 98% of the changes.
    "jump": {"moves": [phylo.Jump(2.0), phylo.Regraft(0.02)]},
    "custom": {"moves": [phylo.CustomMove(swap_taxa, 3), phylo.Regraft(0.002)]},
    "coupling": {"moves": [phylo.Walker()], "num_temperatures": 3},
}
PATHS = {
    "paths": {"moves": [phylo.PathHMC(20)]},
    "plain paths": {"moves": [phylo.PathHMC(20, smoothing=0)]},
    "heated paths": {"moves": [phylo.PathHMC(20)], "num_temperatures": 2},
}
FROM_ZERO = "no_data_from_zero", "data_from_zero"
EVERY_MOVE = "no_data", "with_data", "clade_factor", "parameter_depends_on_tree"
OTHERS = (
    "latent_scale",
    "bounded_lengths",
    "scaled_and_masked_partitions",
    "variable_sites_only",
    "discrete_site",
    "two_trees",
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=50_000)
    parser.add_argument("--models", nargs="+", default=EVERY_MOVE + OTHERS + FROM_ZERO)
    options = parser.parse_args()
    draws = options.draws
    numpyro.enable_x64()
    cases = [(name, num_taxa, SAMPLERS) for name in EVERY_MOVE for num_taxa in (5, 6)]
    cases += [(name, 5, ["default", "coupling"]) for name in OTHERS]
    cases += [(name, num_taxa, PATHS) for name in FROM_ZERO for num_taxa in (5, 6)]
    print("| Model | Taxa | Moves | Means | Largest z | RMS z |\n|" + " --- |" * 6)
    worst = 0.0
    for name, num_taxa, labels in (case for case in cases if case[0] in options.models):
        model = partial(getattr(small_models, name), num_taxa)
        per_topology = draws if num_taxa == 5 else draws // 5
        exact = enumerated_means(model, small_models.data(num_taxa).taxa, per_topology)
        for label in labels:
            jax.clear_caches()  # So many samplers would exhaust the memory maps of a process.
            kernel = phylo.TreeNUTS(model, **(SAMPLERS | PATHS)[label])
            num_warmup = 20_000 if label == "jump" else 1000  # Until the DAG has the rarest trees.
            mcmc = MCMC(kernel, num_warmup=num_warmup, num_samples=draws, progress_bar=False)
            mcmc.run(random.key(1))
            z = np.abs([*z_scores(mcmc.get_samples(), exact).values()])
            rms, worst = np.sqrt(np.mean(z**2)), np.max([worst, *z])
            print(
                f"| {name} | {num_taxa} | {label} | {len(z)} | {z.max():.1f} | {rms:.2f} |",
                flush=True,
            )
    return int(not worst < MAX_Z)


if __name__ == "__main__":
    raise SystemExit(main())

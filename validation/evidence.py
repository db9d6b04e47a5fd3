"""Both estimates of the evidence against simple Monte Carlo, on models of five and six taxa.

python -m validation.evidence [MODEL ...] [--seeds 1] [--methods importance guide broad]

A z is an error over its stated size. They should be standard normal, over models and over seeds.
"""

import argparse
import sys
import time
from functools import partial

import jax
import numpy as np
import numpyro
from jax import random
from numpyro.infer import SVI

import numpyro_phylo as phylo
from tests.mcmc import dated_models, small_models
from tests.vi.small_guides import posterior_and_evidence, z_score

UNROOTED = """clade_factor parameter_depends_on_tree bounded_lengths scaled_and_masked_partitions
    variable_sites_only discrete_site two_trees switched_bound"""
DATED = """branch_rates yule skygrid skyline_and_relaxed_clock birth_death_skyline
    traits_and_calibration calibrated inherited_rates beside_an_unrooted_tree"""
MODELS = {
    "five_taxa": partial(small_models.with_data, 5),
    "six_taxa": partial(small_models.with_data, 6),
    **{name: partial(getattr(small_models, name), 5) for name in UNROOTED.split()},
    **{name: getattr(dated_models, name) for name in DATED.split()},
}
METHODS = "importance", "guide", "broad"
MAX_Z = 4.0


def estimate(method, model, key):
    if method != "importance":
        return phylo.stepping_stone(key, model, reference=method, progress_bar=False)
    guide, (fit_key, draw_key) = phylo.SBNGuide(model), random.split(key)
    svi = SVI(model, guide, numpyro.optim.Adam(0.001), phylo.VIMCO())
    params = svi.run(fit_key, 2000, progress_bar=False).params
    return phylo.importance_sampling(draw_key, guide, params)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options = parser.parse_args()
    numpyro.enable_x64()
    scores = []
    for name in options.models:
        exact = posterior_and_evidence(MODELS[name], 2_000_000)[1]
        print(f"{name}: {exact.log_evidence:.4f} ± {exact.standard_error:.4f}", flush=True)
        for method in options.methods:
            found = []
            for seed in range(options.seeds):
                began, key = time.time(), random.fold_in(random.key(seed), list(MODELS).index(name))
                found.append(each := estimate(method, MODELS[name], key))
                scores.append(z_score(each, exact))
                figures = f"{each.log_evidence:.4f} ± {each.standard_error:.4f}"
                print(
                    f"  {method}: {figures}, z {scores[-1]:.1f}, {time.time() - began:.0f} s",
                    flush=True,
                )
                jax.clear_caches()
            if options.seeds > 1:
                values, errors = np.transpose([(x.log_evidence, x.standard_error) for x in found])
                print(f"  spread {values.std(ddof=1):.4f}, stated {np.mean(errors**2) ** 0.5:.4f}")
    worst = np.abs(scores).max()
    print(
        f"{len(scores)} z: root mean square {np.mean(np.square(scores)) ** 0.5:.2f}, {worst=:.1f}"
    )
    return not worst < MAX_Z


if __name__ == "__main__":
    sys.exit(main())

"""VBSKY on a simulated epidemic, or on your files, with its time and memory.

    python -m benchmarks.vbsky simulate OUT
    python -m benchmarks.vbsky fit OUT
    python -m benchmarks.vbsky fit FOLDER --rate 90

A folder has alignment.fasta, which may be gzipped, and dates.tsv.
"""

import argparse
import resource
import time
from pathlib import Path

import jax
import numpy as np
import numpyro
from numpyro.infer import SVI, Trace_ELBO

import numpyro_phylo as phylo
from benchmarks.outbreak_data import epidemic, evolved

RATE, SPAN, CLOCK_RATE, NUM_SITES, FIRST_YEAR = 36.5, 1.5, 1e-3, 29_903, 2020


def true_number(times):
    """Growth, control, a second wave, and decline."""
    return np.interp(times, [0.25, 0.35, 0.65, 0.75, 0.95, 1.05], [1.7, 0.85, 0.85, 1.3, 1.3, 0.9])


def simulate(options):
    rng, folder = np.random.default_rng(options.seed), options.folder
    tree, tips, share = epidemic(rng, true_number, RATE, SPAN, options.taxa)
    folder.mkdir(parents=True, exist_ok=True)
    phylo.write_alignment(evolved(rng, tree, NUM_SITES, CLOCK_RATE), folder / "alignment.fasta")
    rows = [f"{x}\t{FIRST_YEAR + t:.6f}\n" for x, t in zip(tips.taxa, tips.latest, strict=True)]
    (folder / "dates.tsv").write_text("".join(["name\tdate\n", *rows]))
    (folder / "truth.txt").write_text(str(share))


def fit(options):
    began, alignment = time.time(), phylo.read_alignment(next(options.folder.glob("alignment.*")))
    model = phylo.VBSKY(alignment, phylo.read_dates(options.folder / "dates.tsv"), options.rate)
    prepared, guide = time.time() - began, model.guide()
    svi = SVI(model, guide, numpyro.optim.Adam(0.01), Trace_ELBO())
    result = svi.run(jax.random.key(0), options.steps, progress_bar=False)
    draws = guide.sample_posterior(jax.random.key(1), result.params, sample_shape=(1000,))
    low, middle, high = np.quantile(draws["R"], [0.025, 0.5, 0.975], axis=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{time.time() - began:.0f} s, {prepared:.0f} of them before SVI; {peak:.1f} GB")
    print("Losses:", np.reshape(result.losses, (10, -1)).mean(axis=1).round())
    print(f"Clock rate {np.median(draws['clock_rate']):.3g}")
    print("Sampling:", np.median(draws["sampling_proportion"], axis=0).round(4))
    ends = model.dates.present - np.r_[0, model.change_times, np.median(draws["origin"])]
    truth = true_number(np.linspace(ends[:-1], ends[1:], 100) - FIRST_YEAR).mean(axis=0)
    is_simulated = (truth_file := options.folder / "truth.txt").exists()
    for i, date in enumerate(ends[1:]):
        known = f", truly {truth[i]:.2f}" * is_simulated
        print(f"From {date:.2f}: R = {middle[i]:.2f} ({low[i]:.2f} to {high[i]:.2f}){known}")
    if is_simulated:
        errors, covered = abs(middle - truth)[:-1], ((low < truth) & (truth < high))[:-1]
        print(f"Error in R: mean {errors.mean():.3f}, largest {errors.max():.3f}")
        print(f"Covered: {covered.mean():.0%}. True sampling: {truth_file.read_text()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["simulate", "fit"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--taxa", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rate", type=float, default=RATE, help="of becoming uninfectious")
    parser.add_argument("--steps", type=int, default=3000)
    options = parser.parse_args()
    numpyro.enable_x64()
    (simulate if options.what == "simulate" else fit)(options)


if __name__ == "__main__":
    main()

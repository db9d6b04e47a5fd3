"""What the examples of dated trees share: options, files, the sequence model, and figures."""

import argparse
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import random
from numpyro import handlers
from numpyro.infer import MCMC

import numpyro_phylo as phylo


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("alignment", nargs="?", type=Path, help="aligned DNA; by default, all data are simulated")
    add("--dates", type=Path, help="a table of names and dates; by default, read from the names")
    add("--draws", type=int, default=1000, help="for each chain, after as many for warm-up")
    add("--chains", type=int, default=2)
    add("--seed", type=int, default=0)
    add("--figure", type=Path, help="a new file for the figure; by default it is shown")
    return parser


def run(main, parser, needed=None):
    """`needed` names the option that must come with an alignment."""
    options = parser.parse_args()
    if needed and (options.alignment is None) != (getattr(options, needed) is None):
        parser.error(f"give both an alignment and --{needed}, or neither")
    if options.dates and not options.alignment:
        parser.error("--dates needs an alignment")
    if options.figure and (options.figure.exists() or not options.figure.parent.is_dir()):
        parser.error(f"{options.figure} must be a new file in a folder that exists")
    numpyro.enable_x64()
    numpyro.set_host_device_count(options.chains)
    try:
        figure = main(options)
    except (phylo.InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    figure.savefig(options.figure, dpi=90) if options.figure else plt.show()


def load(options, simulated):
    """The alignment, its dates, and the truth if they are simulated."""
    if options.alignment is None:
        tips, truth = simulated(options.seed)
        return np.asarray(truth["alignment"]), tips, truth
    alignment = phylo.read_alignment(options.alignment)
    if options.dates:
        return alignment, phylo.read_dates(options.dates, taxa=alignment.taxa), {}
    return alignment, phylo.TipDates.from_names(alignment.taxa), {}


def tips_at(dates):
    return phylo.TipDates([f"sample {i + 1}" for i in range(len(dates))], dates)


def observe_genomes(tree, rate, alignment, num_sites=1000):
    """HKY + Γ4. With no alignment, it draws one."""
    kappa = numpyro.sample("kappa", dist.LogNormal(1.0, 1.25))
    freqs = numpyro.sample("freqs", dist.Dirichlet(np.ones(4)))
    gamma = phylo.GammaRates(numpyro.sample("shape", dist.Exponential(1.0)), 4)
    num_sites = num_sites if alignment is None else alignment.shape[0]
    sites = phylo.PhyloCTMC(tree, phylo.HKY(kappa, freqs), num_sites, gamma, rate)
    numpyro.sample("alignment", sites, obs=alignment)


def simulate(seed, truth, model, *arguments):
    """The value of every site, given those in `truth`."""
    truth = {"kappa": 6.0, "freqs": np.array([0.3, 0.2, 0.2, 0.3]), "shape": 0.7} | truth
    trace = handlers.trace(handlers.substitute(handlers.seed(model, seed), truth))
    return {name: site["value"] for name, site in trace.get_trace(*arguments).items()}


def fit(options, model, *arguments):
    mcmc = MCMC(
        phylo.TreeNUTS(model),
        num_warmup=options.draws,
        num_samples=options.draws,
        num_chains=options.chains,
        progress_bar=sys.stderr.isatty(),
    )
    mcmc.run(random.key(options.seed), *arguments)
    mcmc.print_summary()
    return mcmc.get_samples()


def panels(count):
    figure, axes = plt.subplots(1, count, figsize=(4 + 3 * count, 3.4), layout="constrained")
    return figure, axes


def draw_band(ax, dates, draws, truth, label, scale="linear"):
    phylo.plot_through_time(dates, draws, ax, label=label, scale=scale)
    if truth is not None:
        ax.plot(dates, truth, "k--", label="Truth")
    ax.legend()

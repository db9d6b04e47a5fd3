"""Stock autoguides on a fixed dated tree: time beside torchtree, and intervals beside NUTS.

taskset -c 0 python -m benchmarks.fixed_tree_vi DATA OUT --torchtree FOLDER_OF_ITS_PROGRAMS
"""

import argparse
import subprocess
import time
import warnings
from functools import partial
from pathlib import Path

import jax
import numpy as np
import numpyro
from jax import random
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide, init_to_median

import numpyro_phylo as phylo
from benchmarks.dated_cases import CASES, exponential

FIXED = {"fluA": CASES["fluA"], "HCV": CASES["HCV"]._replace(curve=exponential)}
GUIDES = {
    "mean-field": autoguide.AutoNormal,
    "full-rank": autoguide.AutoMultivariateNormal,
    "flow": partial(autoguide.AutoBNAFNormal, hidden_factors=[2]),
}
NUM_STEPS, PEER_STEPS = 20_000, (20, 220)


def torchtree_seconds(programs, case, data, folder):
    """For one iteration with one draw: the difference of two runs, by the faster of two options."""
    alignment, tips = case.read(data)
    folder.mkdir(parents=True, exist_ok=True)
    # It reads a date from the end of each name.
    names = [f"t{i}_{date}" for i, date in enumerate(tips.midpoints)]
    rows = zip(names, alignment.sequences().values(), strict=True)
    (folder / "alignment.fasta").write_text("".join(f">{name}\n{row}\n" for name, row in rows))
    tree = phylo.read_tree(data / case.folder / "tree.nwk").with_taxa(alignment.taxa)
    (folder / "tree.nwk").write_text(
        phylo.Tree(tree.parent, tree.branch_lengths, names).to_newick()
    )
    options = f"""advi -i alignment.fasta -t tree.nwk -m HKY -C 4 --clock strict --heights_init tree
        --coalescent {case.curve.__name__} --grad_samples 1 --elbo_samples 1 --samples 1 --stem run
        --convergence_every 100000""".split()
    options += ["--rate", str(case.fixed_rate)] if case.fixed_rate else []

    def seconds(num_steps, *more):
        command = [programs / "torchtree-cli", *options, "--iter", str(num_steps), *more]
        (folder / "run.json").write_bytes(subprocess.check_output(command, cwd=folder))
        began = time.perf_counter()
        subprocess.check_output([programs / "torchtree", "run.json"], cwd=folder)
        return time.perf_counter() - began

    few, many = PEER_STEPS
    choices = [], ["--use_tip_states"]
    return min(seconds(many, *more) - seconds(few, *more) for more in choices) / (many - few)


def intervals(samples):
    columns = {"root": samples["tree"].root_height} | {
        name: samples[name] for name in ("rate", "size", "growth", "kappa") if name in samples
    }
    quantiles = {name: np.quantile(x, [0.025, 0.975]) for name, x in columns.items()}
    return ", ".join(f"{name} {low:.4g} to {high:.4g}" for name, (low, high) in quantiles.items())


def fit(model, guide, arguments):
    """The parameters, and the seconds that an iteration takes when called from Python."""
    optimiser = numpyro.optim.ClippedAdam(lambda step: 0.02 * 0.02 ** (step / NUM_STEPS))
    svi = SVI(model, guide, optimiser, Trace_ELBO())
    update = jax.jit(lambda state: svi.stable_update(state, *arguments)[0])
    state = jax.block_until_ready(update(svi.init(random.key(0), *arguments)))
    began = time.perf_counter()
    for _ in range(NUM_STEPS):
        state = update(state)
    return jax.block_until_ready(svi.get_params(state)), (time.perf_counter() - began) / NUM_STEPS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--torchtree", type=Path)
    options = parser.parse_args()
    numpyro.enable_x64()
    warnings.simplefilter("ignore", UserWarning)
    for name, case in FIXED.items():
        if options.torchtree:
            seconds = torchtree_seconds(options.torchtree, case, options.data, options.out / name)
            print(f"{name}, torchtree: {1000 * seconds:.1f} ms a step", flush=True)
        tree, arguments = (
            phylo.read_tree(options.data / case.folder / "tree.nwk"),
            case.read(options.data),
        )
        model = numpyro.handlers.reparam(case.model, {"tree": phylo.FixedTopology(tree)})
        for label, make in GUIDES.items():
            began, guide = time.perf_counter(), make(model, init_loc_fn=init_to_median)
            params, seconds = fit(model, guide, arguments)
            timing = f"{1000 * seconds:.2f} ms a step, {time.perf_counter() - began:.0f} s"
            weighted = phylo.reweight(random.key(1), guide, params, *arguments)
            figures = f"{timing}, ELBO {weighted.elbo:.1f}, {weighted.figures}"
            print(f"{name}, {label}: {figures}\n  {intervals(weighted.samples)}", flush=True)
        began, kernel = time.perf_counter(), NUTS(model, init_strategy=init_to_median)
        mcmc = MCMC(kernel, num_warmup=500, num_samples=2000, progress_bar=False)
        mcmc.run(random.key(0), *arguments)
        text = intervals(mcmc.get_samples())
        print(f"{name}, NUTS: {time.perf_counter() - began:.0f} s\n  {text}", flush=True)


if __name__ == "__main__":
    main()

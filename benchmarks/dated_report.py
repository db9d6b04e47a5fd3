"""Tables from the runs of `benchmarks.dated_race`.

    python -m benchmarks.dated_report DATA OUT

BEAST's first tenth is dropped, and our warm-up. All of a run's time is counted.
"""

import argparse
import json
import re
from pathlib import Path

import arviz as az
import jax
import numpy as np
import numpyro
import pandas as pd
from numpyro.infer.util import log_density

import numpyro_phylo as phylo
from benchmarks.dated_cases import CASES, RACED
from benchmarks.dated_race import PEERS
from benchmarks.mrbayes import names
from benchmarks.race_report import print_table, report_plateau
from benchmarks.tree_nuts import NUM_WARMUP
from numpyro_phylo.trees.splits import Splits

RENAMED = {
    "length": "tree_length",
    "tree.treeLength": "tree_length",
    "root_height": "tree_root_height",
    "tree.height": "tree_root_height",
}
# The lowest ESS is over these and the tree. Agreement also covers the others.
RACED_SITES = "rate", "tree_root_height", "tree_length", "size", "growth"
OTHER_SITES = "sigma", "precision", "kappa", "shape", "freqs"


def read_beast(folder, taxa):
    """A run is cut off in mid-line."""
    log = pd.read_csv(folder / "run.log", sep="\t", comment="#")[:-1].rename(columns=RENAMED)
    trees = phylo.read_trees(folder / "run.trees").with_taxa(names(taxa))
    count, draws = min(len(log), len(trees)), {}
    for site in (*RACED_SITES, *OTHER_SITES, "log_size"):
        if columns := [each for each in log if re.fullmatch(rf"{site}\.?\d*", each)]:
            draws[site] = log[columns].to_numpy(float)[:count].squeeze()
    if "log_size" in draws:
        draws["size"] = np.exp(draws.pop("log_size"))
    draws["seconds"] = np.linspace(0, float((folder / "seconds").read_text()), count)
    return phylo.Tree(trees.parent[:count], trees.branch_lengths[:count], taxa), draws, count // 10


def read_run(folder, tips):
    """The trees, the other draws, and how many to drop."""
    if folder.name in PEERS:
        return read_beast(folder, tips.taxa)
    draws = dict(np.load(folder / "draws.npz"))
    parent, heights = draws.pop("parent").astype(np.int32), draws.pop("heights")
    return phylo.TimeTree(parent, heights, tips.taxa, tips.present), draws, NUM_WARMUP


def estimate(series):
    """The mean, its standard error, and the bulk ESS."""
    error = series.std() / np.sqrt(az.ess(series[None], method="mean"))
    return [float(x) for x in (series.mean(), error, az.ess(series[None]))]


def mixing(trees, draws, burn_in):
    found, trees = {}, trees[burn_in:]
    for site in draws.keys() & {*RACED_SITES, *OTHER_SITES}:
        columns = draws[site][burn_in:].reshape(len(trees), -1).T
        for i, column in enumerate(np.log(columns) if site == "size" else columns):
            found[f"{site} {i + 1}" if len(columns) > 1 else site] = estimate(column)
    splits = Splits(trees, rooted=True)
    (listed,) = np.nonzero(~splits.is_trivial & (splits.frequencies > 0.005))
    clades = {
        str(sorted(side.tolist())): estimate((splits.of_branch == split).any(axis=1) * 1.0)
        for split, side in zip(listed, splits.sides(listed), strict=True)
    }
    return {"sites": found, "clades": clades, "tree": phylo.tree_ess(trees, rooted=True)}


def climb(trees, draws, case, arguments):
    """Our model scores the draws of all programs."""
    density = jax.jit(lambda values: log_density(case.model, arguments, {}, values)[0])
    trace, sites = [], ("size", "rate", "kappa", "freqs", "shape")
    for i in np.unique(np.geomspace(1, len(trees), 300).astype(int) - 1):
        tree = (
            trees[i] if isinstance(trees, phylo.TimeTree) else phylo.dated(trees[i], arguments[1])
        )
        values = {site: draws[site][i] for site in sites} | {"tree": tree}
        values["freqs"] = values["freqs"] / values["freqs"].sum()
        trace.append((float(draws["seconds"][i]), float(density(values))))
    return {"traces": [trace], "peak_kilobytes": int(draws.get("peak_kilobytes", 0))}


def measures(data, folder):
    cache, case = folder / "measures.json", CASES[folder.parent.name]
    if not cache.exists():
        arguments = case.read(data)
        trees, draws, burn_in = read_run(folder, arguments[1])
        found = (
            climb(trees, draws, case, arguments) if case.is_large else mixing(trees, draws, burn_in)
        )
        cache.write_text(json.dumps(found | {"seconds": float((folder / "seconds").read_text())}))
    return json.loads(cache.read_text())


def slowest(found):
    sizes = {name: x[2] for name, x in found["sites"].items() if name.split()[0] in RACED_SITES}
    name, size = min((sizes | {"tree": found["tree"]}).items(), key=lambda item: item[1])
    return size / found["seconds"], name.removeprefix("tree_").replace("_", " ")


def report_speed(cases):
    samplers, rows, gains = sorted({each for found in cases.values() for each in found}), [], []
    for name, results in cases.items():
        rates = {sampler: slowest(found) for sampler, found in results.items()}
        peers = [rate for sampler, (rate, _) in rates.items() if sampler in PEERS]
        gain = rates["default"][0] / max(peers) if peers and "default" in rates else np.nan
        gains += [gain] * (name in RACED)
        cells = ["{:.3g}, {}".format(*rates[each]) if each in rates else "" for each in samplers]
        rows.append([name, *cells, f"{gain:.1f}"])
    mean = f"{np.exp(np.mean(np.log(gains))):.1f}"
    print_table(
        ["Case", *samplers, "Gain"], [*rows, ["Geometric mean", *[""] * len(samplers), mean]]
    )


def z_scores(ours, theirs):
    """Of what varies in both."""
    shared = [key for key in ours.keys() & theirs.keys() if ours[key][1] and theirs[key][1]]
    return {k: abs(ours[k][0] - theirs[k][0]) / np.hypot(ours[k][1], theirs[k][1]) for k in shared}


def report_agreement(cases):
    rows = []
    for name, results in cases.items():
        for peer in sorted(results.keys() & PEERS.keys()) if "default" in results else []:
            both = results["default"], results[peer]
            sites = z_scores(*(each["sites"] for each in both))
            ours, theirs = (each["clades"] for each in both)
            gaps = [abs(ours.get(k, [0])[0] - theirs.get(k, [0])[0]) for k in ours | theirs]
            clades = [z for k, z in z_scores(ours, theirs).items() if 0.05 < ours[k][0] < 0.95]
            means = [
                " / ".join(f"{each['sites'][site][0]:.4g}" for each in both)
                if site in sites
                else ""
                for site in ("rate", "tree_root_height")
            ]
            worst = max(sites, key=sites.get)
            by_clade = f"{max(gaps):.3f}", f"{np.sqrt(np.mean(np.square(clades or 0))):.1f}"
            rows.append([name, peer, *means, f"{sites[worst]:.1f} ({worst})", *by_clade])
    header = [
        "Case",
        "Peer",
        "Rate",
        "Root height",
        "Largest z",
        "Largest clade gap",
        "RMS clade z",
    ]
    print_table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    options, cases = parser.parse_args(), {}
    numpyro.enable_x64()
    for name, case in CASES.items():
        folders = [path.parent for path in options.out.glob(f"{name}/*/seconds")]
        results = {each.name: measures(options.data, each) for each in folders}
        if results and case.is_large:
            report_plateau(name, results)
        elif results:
            cases[name] = results
    report_speed({name: each for name, each in cases.items() if not CASES[name].holds_topology})
    report_agreement(cases)


if __name__ == "__main__":
    main()

"""Tables and a figure from the runs of `benchmarks.race`.

    python -m benchmarks.race_report DATA OUT --figure error.png

An error is a sum over splits of squared differences in probability, from DATA/reference where that
has the case, and otherwise between seeds.
"""

import argparse
import csv
import json
import re
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import numpyro
from numpyro.diagnostics import effective_sample_size
from numpyro.infer.util import log_density

import numpyro_phylo as phylo
from benchmarks import mrbayes
from benchmarks.cases import CASES
from benchmarks.race import MRBAYES
from benchmarks.tree_nuts import NUM_WARMUP
from numpyro_phylo.trees.splits import Splits

SHARES_OF_TIME = np.geomspace(1 / 8, 1, 7)
NUM_BATCHES = 30


class Run(NamedTuple):
    trees: phylo.Tree
    seconds: np.ndarray  # When each draw was made.
    tree_length: np.ndarray
    parameters: np.ndarray
    burn_in: object  # From the number of draws so far, how many to drop.

    def kept(self, seconds=np.inf):
        count = np.searchsorted(self.seconds, seconds, side="right")
        return slice(min(self.burn_in(count), count), count)


def read_run(folder, taxa, seconds):
    if folder.parent.name in MRBAYES:
        trees, columns = mrbayes.read_logs(folder / "run.nex", taxa)
        (length,) = (columns[name] for name in columns if name.startswith("TL"))
        names = [name for name in columns if re.match(r"r\(|pi\(|alpha|m\{", name)]
        parameters = np.array([columns[name] for name in names]).reshape(-1, len(trees)).T
        return Run(trees, np.linspace(0, seconds, len(trees)), length, parameters, lambda n: n // 4)
    saved = np.load(folder / "draws.npz")
    parent, lengths = saved["parent"].astype(np.int32), saved["lengths"]
    trees = phylo.Tree(parent, lengths if len(lengths) else np.ones(parent[:, 1:].shape), taxa)
    series = saved["seconds"], saved["tree_length"], saved["parameters"]
    return Run(trees, *series, lambda _: NUM_WARMUP)


def read_reference(path):
    with open(path) as file:
        rows = csv.DictReader(file, delimiter="\t")
        return {frozenset(row["taxa"].split(",")): float(row["probability"]) for row in rows}


def differences(first, second):
    return np.array([first.get(split, 0) - second.get(split, 0) for split in {*first, *second}])


def batch_variance(splits_of_draws, num_splits):
    """The error that a run's own parts suggest. It is steadier, but blind to a missed peak."""
    if len(splits_of_draws) < NUM_BATCHES:
        return np.nan
    batches = np.array_split(splits_of_draws, NUM_BATCHES)
    means = [np.bincount(batch.ravel(), minlength=num_splits) / len(batch) for batch in batches]
    return np.var(means, axis=0, ddof=1).sum() / NUM_BATCHES


def split_measures(runs, seconds, reference):
    splits = Splits([run.trees for run in runs])
    rows = np.split(splits.of_branch, np.cumsum([len(run.trees) for run in runs])[:-1])

    def frequencies(by):
        kept = [own[run.kept(by)] for run, own in zip(runs, rows, strict=True)]
        counts = [np.bincount(x.ravel(), minlength=len(splits.counts)) for x in kept]
        return np.array([c / (len(x) or np.nan) for c, x in zip(counts, kept, strict=True)])

    final, taxa = frequencies(seconds), np.array(runs[0].trees.taxa)
    (listed,) = np.nonzero(~splits.is_trivial & (final.mean(0) >= (0 if reference else 1e-3)))
    names = [frozenset(taxa[side].tolist()) for side in splits.sides(listed)]
    found = {"variance": final.var(0, ddof=1).sum() if len(runs) > 1 else np.nan}
    found["within"] = np.mean(
        [
            batch_variance(own[run.kept()], len(splits.counts))
            for run, own in zip(runs, rows, strict=True)
        ]
    )
    found["mean"] = {
        ",".join(sorted(s)): p for s, p in zip(names, final.mean(0)[listed], strict=True)
    }
    if reference:
        unseen = sum(reference[split] ** 2 for split in reference.keys() - set(names))
        expected = np.array([reference.get(split, 0) for split in names])
        gaps = [frequencies(share * seconds)[:, listed] - expected for share in SHARES_OF_TIME]
        found["errors"] = (np.square(gaps).sum(axis=2) + unseen).tolist()  # (times, seeds)
        found["largest"] = abs(gaps[-1]).max()
        found["pooled"] = np.square(gaps[-1].mean(0)).sum() + unseen
    return found


def ess_measures(runs, seconds):
    def rate(field):
        sizes = [effective_sample_size(getattr(run, field)[None, run.kept()]) for run in runs]
        return float(np.mean(sizes, axis=0).min() / seconds)

    slowest = rate("parameters") if runs[0].parameters.size else np.nan
    draws = np.mean([len(run.tree_length[run.kept()]) for run in runs])
    return {"length_ess": rate("tree_length"), "parameter_ess": slowest, "draws": draws}


def trace_measures(runs, case, genes):
    density = jax.jit(lambda tree: log_density(case.model, (genes,), {}, {"tree": tree})[0])
    picks = [np.unique(np.geomspace(1, len(run.trees), 1000).astype(int) - 1) for run in runs]
    return {
        "traces": [
            [(run.seconds[i], float(density(run.trees[i]))) for i in chosen]
            for run, chosen in zip(runs, picks, strict=True)
        ]
    }


def measures(data, folder, seconds):
    """Of all the seeds of one sampler on one case. They are kept beside the runs."""
    name, cache = folder.parent.name, folder / "measures.json"
    done = sorted(path.parent for path in folder.glob("*/cpu"))
    stamp = [seconds, *((each / "cpu").stat().st_mtime for each in done)]
    if not cache.exists() or json.loads(cache.read_text()).get("stamp") != stamp:
        case, path = CASES[name], data / "reference" / f"{name}.splits.tsv"
        genes, seconds = case.genes(data), seconds or case.seconds
        runs = [read_run(each, genes[0].taxa, seconds) for each in done]
        if case.is_large:
            saved = [np.load(path) for path in folder.glob("*/draws.npz")]
            peak = max((int(each["peak_kilobytes"]) for each in saved), default=None)
            found = trace_measures(runs, case, genes) | {"peak_kilobytes": peak}
        else:
            reference = read_reference(path) if path.exists() else None
            found = split_measures(runs, seconds, reference) | ess_measures(runs, seconds)
        cache.write_text(
            json.dumps(found | {"seeds": len(done), "seconds": seconds, "stamp": stamp})
        )
    return json.loads(cache.read_text())


def print_table(header, rows):
    if rows:
        lines = [header, ["---"] * len(header), *rows]
        print("\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines), end="\n\n")


def error(found):
    return np.mean(found["errors"][-1]) if "errors" in found else found["variance"]


def gain(results, measure):
    return min(measure(results[peer]) for peer in MRBAYES) / measure(results["default"])


def report_errors(cases):
    header = ["Data", "MrBayes, 1 chain", "4 chains", "TreeNUTS", "Gain", "Largest split error"]
    rows = [
        [name, *(f"{error(results[each]):.1e}" for each in [*MRBAYES, "default"])]
        + [f"{gain(results, error):.0f}", f"{results['default']['largest']:.3f}"]
        + [f"{results['default'][key]:.1e}" for key in ("variance", "pooled")]
        for name, results in cases.items()
    ]
    if rows:
        mean = np.exp(np.mean([np.log(gain(results, error)) for results in cases.values()]))
        rows.append(["Geometric mean", "", "", "", f"{mean:.0f}", "", "", ""])
    print_table([*header, "Variance between seeds", "Error of their mean"], rows)


def report_variances(cases):
    def ess_gain(results, key):
        ratio = gain(results, lambda found: 1 / found[key])
        return "" if np.isnan(ratio) else f"{results['default'][key]:.3g} ({ratio:.0f}x)"

    rows = []
    for name, results in cases.items():
        ours, peer = results["default"], min((results[each] for each in MRBAYES), key=error)
        expected = sum(found["variance"] / found["seeds"] for found in (ours, peer))
        rows.append(
            [name, f"{ours['seconds']:.0f}"]
            + [f"{error(results[each]):.1e}" for each in [*MRBAYES, "default"]]
            + [f"{gain(results, error):.0f}"]
            + [f"{np.square(differences(ours['mean'], peer['mean'])).sum() / expected:.1f}"]
            + [ess_gain(results, key) for key in ("length_ess", "parameter_ess")]
        )
    header = ["Case", "Seconds", "MrBayes, 1 chain", "4 chains", "TreeNUTS", "Gain"]
    print_table([*header, "Gap of means", "ESS/s, tree length", "ESS/s, slowest parameter"], rows)


def report_variants(cases):
    variants = sorted({each for results in cases.values() for each in results} - {*MRBAYES})

    def cell(found):
        return f"{error(found):.1e} ({found['within']:.1e})" if found else ""

    rows = [[variant, *(cell(r.get(variant)) for r in cases.values())] for variant in variants]
    print_table(["Variant", *cases], rows if len(rows) > 1 else [])


def report_plateau(name, results):
    """The plateau is that of the second half of the run that ends highest."""
    traces = {
        (each, i): np.array(t) for each in results for i, t in enumerate(results[each]["traces"])
    }
    ends = {key: t[t[:, 0] > t[-1, 0] / 2, 1] for key, t in traces.items()}
    best, rows = max(ends.values(), key=np.mean), []
    for (sampler, seed), trace in traces.items():
        reached = trace[trace[:, 1] > best.mean() - 3 * best.std(), 0]
        when = f"{reached[0]:.0f}" if len(reached) else f"over {trace[-1, 0]:.0f}"
        rows.append([sampler, str(seed), when, f"{ends[sampler, seed].mean():.0f}"])
    print(
        f"{name}: the plateau is {best.mean():.0f}, with a standard deviation of {best.std():.0f}\n"
    )
    if "default" in results:
        print(f"TreeNUTS took at most {results['default']['peak_kilobytes'] / 1024:.0f} MB\n")
    print_table(["Sampler", "Seed", "Seconds to the plateau", "Mean of the second half"], rows)


def draw_errors(cases, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(
        2, 4, figsize=(10, 5), sharex=True, sharey=True, layout="constrained"
    )
    labels = {
        "mrbayes-1": "MrBayes, 1 chain",
        "mrbayes-4": "MrBayes, 4 chains",
        "default": "TreeNUTS",
    }
    for ax, (name, results) in zip(axes.flat, cases.items(), strict=False):
        for sampler, label in labels.items():
            found = results[sampler]
            times = SHARES_OF_TIME * found["seconds"]
            ax.loglog(times, np.mean(found["errors"], axis=1), ".-", label=label)
        ax.set_title(name)
        ax.set_xticks([10, 20, 40, 60], ["10", "20", "40", "60"])
        ax.set_xticks([], minor=True)
    figure.supxlabel("Seconds from the start of the process")
    figure.supylabel("Squared split error")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seconds", type=float, help="if the race was given this")
    parser.add_argument("--figure", type=Path)
    options = parser.parse_args()
    numpyro.enable_x64()
    cases = {}
    for name, case in CASES.items():
        folders = {path.parents[1] for path in options.out.glob(f"{name}/*/*/cpu")}
        results = {each.name: measures(options.data, each, options.seconds) for each in folders}
        if results and case.is_large:
            report_plateau(name, results)
        elif "default" in results:
            cases[name] = results
    raced = {name: results for name, results in cases.items() if results.keys() >= MRBAYES.keys()}
    known = {name: results for name, results in raced.items() if "errors" in results["default"]}
    report_errors(known)
    report_variances({name: results for name, results in raced.items() if name not in known})
    report_variants(cases)
    if options.figure:
        draw_errors(known, options.figure)


if __name__ == "__main__":
    main()

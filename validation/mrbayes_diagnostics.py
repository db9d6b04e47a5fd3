"""Check the diagnostics on MrBayes's logs: against its own `sumt`, and against replicates.

    python -m validation.mrbayes_diagnostics DATA OUT [--mrbayes mb]

DATA has alignments/DS1.fasta and so on. Finished runs in OUT are not repeated. The exit status is 1
if any check fails.
"""

import argparse
import re
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import numpyro_phylo as phylo
from benchmarks import mrbayes
from benchmarks.cases import CASES
from benchmarks.race_report import print_table
from tests import reference

NUM_SAMPLES, PRINTED_DIGITS = 4000, 1e-6
ON_ANOTHER_PEAK = 0.5  # A difference in the frequency of some split.


class Runs(NamedTuple):
    data: str
    num_runs: int
    num_temperatures: int
    num_generations: int

    def __str__(self):
        return f"{self.data}, {self.num_runs} × {self.num_generations:,}" + ", heated" * (
            self.num_temperatures > 1
        )


STUCK = Runs("DS1", 8, 1, 500_000)
CONVERGED = [Runs("DS1", 2, 4, 2_000_000), *(Runs(x, 2, 1, 1_000_000) for x in ("DS2", "DS3"))]
REPLICATES = [Runs("DS2", 16, 1, 120_000), Runs("DS3", 16, 1, 200_000)]


def logs_of(runs, options):
    folder, case = options.out / "-".join(map(str, runs)), CASES[runs.data]
    if not (folder / "run.nex.con.tre").exists():
        commands = f"""set seed=1 swapseed=1; {mrbayes.BEAGLE}
            mcmc ngen={runs.num_generations} nruns={runs.num_runs} nchains={runs.num_temperatures}
            samplefreq={runs.num_generations // NUM_SAMPLES} printfreq=1000000 checkpoint=no;
            sumt contype=halfcompat;"""
        text = mrbayes.script(case.genes(options.data), case.model, commands)
        mrbayes.run(options.mrbayes, text, folder)
    paths = [folder / f"run.nex.run{i + 1}.t" for i in range(runs.num_runs)]
    return folder, phylo.read_logs(paths)


def differences_from_sumt(folder, run):
    """The number of splits, and the largest difference in each thing that `sumt` prints."""
    parts, theirs = (
        pd.read_csv(folder / f"run.nex.{x}", sep=r"\s+", skiprows=1, index_col="ID")
        for x in ("parts", "tstat")
    )
    theirs.index = [
        frozenset(f"t{i}" for i, sign in enumerate(signs) if sign == "*")
        for signs in parts["Partition"][theirs.index]
    ]
    checks = phylo.tree_diagnostics(run)
    ours = checks.table().set_index("taxa")
    assert set(ours.index) == set(theirs.index)
    screen = (folder / "log").read_text()
    average, largest = (
        float(re.findall(rf"{x} standard deviation of split frequencies = (\S+)", screen)[-1])
        for x in ("Average", "Maximum")
    )
    mine = reference.splits(phylo.summary_tree(run, "majority"))
    summary = phylo.read_tree(folder / "run.nex.con.tre")
    means = summary.annotations["length_mean"][:-1].astype(float)
    consensus = reference.splits(phylo.Tree(summary.parent, means, summary.taxa))
    assert mine.keys() == consensus.keys()
    return len(ours), [
        abs(ours["frequency"] - theirs["Probability(=s)"].reindex(ours.index)).max(),
        abs(ours["sd"] - theirs["Stddev(s)"].reindex(ours.index)).max(),
        max(abs(checks.asdsf - average), abs(checks.max_sdsf - largest)),
        max(abs(mine[split] - consensus[split]) for split in mine),
    ]


def check_sumt(options):
    found = {x: differences_from_sumt(*logs_of(x, options)) for x in (STUCK, *CONVERGED)}
    rows = [[x, count, *(f"{y:.0e}" for y in gaps)] for x, (count, gaps) in found.items()]
    print_table(["Runs", "Splits", "Frequency", "Deviation", "ASDSF", "Consensus lengths"], rows)
    return all(max(gaps) < PRINTED_DIGITS for _, gaps in found.values())


def check_verdicts(options):
    runs = {x: logs_of(x, options)[1] for x in (STUCK, *CONVERGED)}
    verdicts = {x: phylo.diagnose(run) for x, run in runs.items()}
    rows = [[x, bool(verdict), *verdict.figures] for x, verdict in verdicts.items()]
    print_table(["Runs", "Converged", "Trees", "Parameters"], rows)
    shares, samples = verdicts[STUCK].trees["tree"].frequencies, runs[STUCK].samples
    apart = [
        phylo.diagnose({name: x[np.array(pair)] for name, x in samples.items()})
        for pair in combinations(range(STUCK.num_runs), 2)
        if np.ptp(shares[list(pair)], axis=0).max() > ON_ANOTHER_PEAK
    ]
    num_named = sum("different peaks" in str(verdict) for verdict in apart if not verdict)
    print(f"Of {len(apart)} pairs on different peaks, {num_named} fail and say so.\n")
    return not verdicts.pop(STUCK) and all(verdicts.values()) and 0 < num_named == len(apart)


def check_ess(options):
    """The root mean square error of a chain's split frequencies, predicted over seen."""
    rows, ratios = [], []
    for runs in REPLICATES:
        run = logs_of(runs, options)[1]
        shares = phylo.tree_diagnostics(run, 0.01).frequencies
        mean, seen = shares.mean(axis=0), shares.var(axis=0, ddof=1).sum()
        rows.append([runs, f"{mean @ (1 - mean) / seen:.0f}"])
        for method in "frechet", "median_pseudo":
            sizes = np.array([phylo.tree_ess(chain, method) for chain in run.trees])
            ratios.append(np.sqrt(mean @ (1 - mean) * np.mean(1 / sizes) / seen))
            rows[-1].append(f"{sizes.mean():.0f} ({ratios[-1]:.2f})")
    print_table(["Runs", "ESS by replicates", "Fréchet (error ratio)", "Pseudo-ESS"], rows)
    return 0.5 < min(ratios) <= max(ratios) < 2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--mrbayes", default="mb")
    options = parser.parse_args()
    return int(False in [check(options) for check in (check_ess, check_sumt, check_verdicts)])


if __name__ == "__main__":
    raise SystemExit(main())

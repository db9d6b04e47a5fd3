"""Time the log likelihood and its gradient beside BEAGLE, on one core.

    python benchmarks/likelihood.py DATA --beagle3 LIBRARY --beagle4 LIBRARY

DATA has the folders alignments/ (DS1 to DS8), large/ and protein/. Each call computes new
transition matrices. In each case BEAGLE runs at the fastest of its settings whose result agrees
with ours, and the programs take turns so that they meet the same conditions.
"""

import argparse
import os
import re
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
from beagle import Problem, Worker, seconds_per_call
from scipy.cluster.hierarchy import average

import numpyro_phylo as phylo
from numpyro_phylo.trees.reshaping import unrooted

FILES = "alignments/DS[1-8].fasta", "large/*.fasta.gz", "protein/*.fasta"
GTR_RATES, GTR_FREQS = np.array([1.3, 4.1, 0.7, 0.9, 5.2, 1.0]), np.array([0.31, 0.19, 0.23, 0.27])
SHAPE = 0.6

# The heading of each ratio: BEAGLE's column, ours, and the target for the geometric mean.
RATIOS = {
    "Value, against 3": ("BEAGLE 3 value", "Our value", 2.0),
    "Value, against 4": ("BEAGLE 4 value", "Our value", None),
    "Gradient, against 4": ("BEAGLE 4 gradient", "Our gradient", 3.0),
}


class Case(NamedTuple):
    name: str
    alignment: phylo.Alignment
    tree: phylo.Tree
    gamma: bool

    def parameters(self) -> dict[str, Any]:
        is_dna = self.alignment.alphabet == phylo.DNA
        model = phylo.GTR(GTR_RATES, GTR_FREQS) if is_dna else phylo.LG()
        return {"rates": model.rates, "freqs": model.freqs, "shape": SHAPE}

    def sites(self, lengths: Any, parameters: dict[str, Any]) -> phylo.PhyloCTMC:
        return phylo.PhyloCTMC(
            phylo.Tree(self.tree.parent, lengths, self.tree.taxa),
            phylo.GTR(parameters["rates"], parameters["freqs"]),
            num_sites=self.alignment.num_sites,
            site_rates=phylo.GammaRates(parameters["shape"], 4) if self.gamma else None,
        )

    def log_likelihood(self, lengths: Any, parameters: dict[str, Any]) -> jax.Array:
        return self.sites(lengths, parameters).log_prob(self.alignment).sum()

    def problem(self) -> Problem:
        tree, model, site_rates, _ = self.sites(
            self.tree.branch_lengths, self.parameters()
        ).evolution
        codes, allowed, pattern_of_site = self.alignment.patterns
        data = codes, allowed, np.bincount(pattern_of_site)
        process = model.rate_matrix(), model.freqs, site_rates.categories()[0]
        return Problem(*map(np.asarray, (tree.parent, tree.branch_lengths, *data, *process)))


def plausible_tree(alignment: phylo.Alignment) -> phylo.Tree:
    """UPGMA with seeded noise in the lengths. A random tree would underflow too readily."""
    codes = np.asarray(alignment).T
    known, num_taxa = codes < alignment.alphabet.num_states, len(codes)
    distances = []
    for i in range(1, num_taxa):
        shared = known[i - 1] & known[i:]
        differences = (shared & (codes[i - 1] != codes[i:])).sum(axis=1)
        distances.append(differences / np.maximum(shared.sum(axis=1), 1))
    merges = average(np.concatenate(distances))
    parent = np.full(2 * num_taxa - 1, -1, np.int32)
    parent[merges[:, :2].astype(int)] = num_taxa + np.arange(num_taxa - 1)[:, None]
    heights = np.append(np.zeros(num_taxa), merges[:, 2] / 2)
    lengths = heights[parent[:-1]] - heights[:-1] + 1 / alignment.num_sites
    lengths *= np.random.default_rng(0).lognormal(0.0, 0.5, len(lengths))
    return unrooted(phylo.Tree(parent, lengths, alignment.taxa), binary=True)


def find_cases(folder: Path, selection: str) -> Iterator[Case]:
    for pattern in FILES:
        if not (paths := sorted(folder.glob(pattern))):
            raise SystemExit(f"{folder} has no {pattern}.")
        for path in paths:
            stem = path.name.split(".")[0]
            if names := [name for name in (stem, f"{stem}+G") if re.search(selection, name)]:
                alignment = phylo.read_alignment(path)
                tree = plausible_tree(alignment)
                yield from (Case(name, alignment, tree, name != stem) for name in names)


def our_calls(case: Case) -> dict[str, Callable[[], Any]]:
    lengths, parameters = jax.device_put((case.tree.branch_lengths, case.parameters()))
    of_lengths = partial(case.log_likelihood, parameters=case.parameters())
    value, gradient = jax.jit(of_lengths), jax.jit(jax.value_and_grad(of_lengths))
    full_gradient = jax.jit(jax.value_and_grad(case.log_likelihood, argnums=(0, 1)))

    def finished(results: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
        results[0].block_until_ready()  # The outputs of one computation become ready together.
        return results

    return {
        "Our value": lambda: value(lengths).block_until_ready(),
        "Our gradient": lambda: finished(gradient(lengths)),
        "Our gradient, all parameters": lambda: finished(full_gradient(lengths, parameters)),
    }


def agrees(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Compare the value, and the gradient too if BEAGLE gave one."""
    return np.allclose(theirs[0], ours[0], rtol=1e-9) and np.allclose(
        theirs[1:], ours[1 : len(theirs)], rtol=1e-6, atol=1e-8 * abs(ours[1:]).max()
    )


def measure(
    case: Case, peers: dict[str, tuple[Worker, str]], rounds: int, duration: float
) -> tuple[dict[str, float], dict[str, str]]:
    """The seconds for each column in its best round, and the setting that each peer ran at."""
    calls = our_calls(case)
    expected = np.hstack(calls["Our gradient"]())
    value, (gradient, _) = calls["Our gradient, all parameters"]()
    if not agrees(expected, np.hstack([value, gradient])) or not agrees(
        expected, np.hstack([calls["Our value"]()])
    ):
        raise SystemExit(f"{case.name}: our own results differ.")
    timers = {name: partial(seconds_per_call, call) for name, call in calls.items()}
    settings, problem = {}, case.problem()
    for name, (worker, method) in peers.items():
        settings[name] = worker.load_fastest(problem, method, partial(agrees, expected), duration)
        timers[name] = partial(worker.ask, "time", method)
    timings = [{name: timer(duration) for name, timer in timers.items()} for _ in range(rounds)]
    return {name: min(each[name] for each in timings) for name in timers}, settings


def print_row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def report(
    cases: Iterator[Case], peers: dict[str, tuple[Worker, str]], rounds: int, duration: float
) -> None:
    ratios: dict[str, dict[str, float]] = {name: {} for name in RATIOS if RATIOS[name][0] in peers}
    columns: dict[str, list[float]] = {}
    settings = {}
    for case in cases:
        seconds, settings[case.name] = measure(case, peers, rounds, duration)
        if not columns:
            print_heading("Case", "Taxa × patterns", *seconds, *ratios)
        for name, each in seconds.items():
            columns.setdefault(name, []).append(1e6 * each)
        for name, of_case in ratios.items():
            of_case[case.name] = seconds[RATIOS[name][0]] / seconds[RATIOS[name][1]]
        print_row(
            case.name,
            f"{len(case.tree.taxa)} × {case.alignment.num_patterns}",
            *(f"{column[-1]:.0f}" for column in columns.values()),
            *(f"{of_case[case.name]:.2f}" for of_case in ratios.values()),
        )
    if not columns:
        raise SystemExit("No case has such a name.")
    means = {name: statistics.geometric_mean(each.values()) for name, each in ratios.items()}
    times = (f"{statistics.geometric_mean(column):.0f}" for column in columns.values())
    print_row("Geometric mean", "", *times, *(f"{mean:.2f}" for mean in means.values()))
    if not peers:
        return
    print_heading("Speed-up", "Geometric mean", "Target", "Lowest", "Cases slower than BEAGLE")
    for name, of_case in ratios.items():
        slower = ", ".join(case for case, ratio in of_case.items() if ratio < 1) or "none"
        target, lowest = RATIOS[name][2] or "", min(of_case.values())
        print_row(name, f"{means[name]:.2f}", target, f"{lowest:.2f}", slower)
    print_heading("Fastest scaling and tips", *peers)
    for name, of_peer in settings.items():
        print_row(name, *of_peer.values())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--beagle3", type=Path, help="libhmsbeagle.so of version 3")
    parser.add_argument("--beagle4", type=Path, help="libhmsbeagle.so of version 4")
    parser.add_argument("--cases", default="", help="a regular expression, such as 'DS1|rl5.G'")
    parser.add_argument("--core", type=int, default=max(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.05, help="for each turn in a round")
    args = parser.parse_args()
    for thread in os.listdir("/proc/self/task"):  # Importing NumPy has started some.
        os.sched_setaffinity(int(thread), {args.core})
    numpyro.enable_x64()

    wanted = {
        "BEAGLE 3 value": (args.beagle3, "value"),
        "BEAGLE 4 value": (args.beagle4, "value"),
        "BEAGLE 4 gradient": (args.beagle4, "value_and_gradient"),
    }
    peers = {name: (Worker(path), method) for name, (path, method) in wanted.items() if path}
    versions = sorted({f", BEAGLE {worker.ask('version')}" for worker, _ in peers.values()})
    print(f"JAX {jax.__version__}{''.join(versions)}.")
    print("Microseconds for each call. A gradient includes the value.")
    try:
        report(find_cases(args.data, args.cases), peers, args.rounds, args.seconds)
    finally:
        for worker, _ in peers.values():
            worker.close()


if __name__ == "__main__":
    main()

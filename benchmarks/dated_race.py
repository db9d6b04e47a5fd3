"""Give TreeNUTS, BEAST 1 and BEAST 2 the same wall time on one core, and keep their draws.

    python -m benchmarks.dated_race DATA OUT --beast1 beast-mcmc --beast2 beast2-mcmc

DATA has the folders that dated_cases.py names. Finished runs in OUT are not repeated.
`benchmarks.dated_report` makes the tables.
"""

import argparse
import functools
import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import numpyro

import numpyro_phylo as phylo
from benchmarks import beast1, beast2
from benchmarks.dated_cases import CASES, skygrid
from benchmarks.mrbayes import names

PEERS = {
    "beast1": functools.partial(beast1.xml, mix=["classic", "leap"]),
    "beast1-classic": functools.partial(beast1.xml, mix=["classic"]),
    "beast1-leap": functools.partial(beast1.xml, mix=["leap"]),
    "beast2": beast2.xml,
    "beast2-classic": functools.partial(beast2.xml, has_epochs=False),
}


def run_ours(options, name, sampler, seconds, folder):
    for limit in 0, seconds:  # The first run fills Numba's disk cache.
        arguments = options.data, name, options.seed, time.time(), limit, folder
        command = [sys.executable, "-m", "benchmarks.dated_tree_nuts", *map(str, arguments)]
        subprocess.run(command, check=True)


def our_start(kernel, alignment, tips):
    """On a large tree it saves BEAST much time, and BEAST gets it for free."""
    numpyro.enable_x64()
    state = kernel.init(jax.random.key(0), 0, None, (alignment, tips))
    tree = kernel.postprocess_fn((alignment, tips), {})(state.z)["tree"]
    # BEAST 1 rejects a tree in which two heights differ only by rounding.
    jitter = np.r_[np.zeros(len(tips.taxa)), np.linspace(1e-6, 1e-4, len(tips.taxa) - 1)]
    return phylo.TimeTree(tree.parent, tree.heights + jitter, names(tree.taxa)).to_newick()


def run_peer(options, name, sampler, seconds, folder):
    alignment, tips = CASES[name].read(options.data)
    taxa = names(alignment.taxa)
    sequences = dict(zip(taxa, alignment.sequences().values(), strict=True))
    dates = dict(zip(taxa, tips.midpoints, strict=True))
    case, newick = CASES[name], None
    if case.is_large or case.holds_topology:
        newick = our_start(case.kernel(options.data), alignment, tips)
    (folder / "run.xml").write_text(PEERS[sampler](case, sequences, dates, newick))
    program, peer = (options.beast2, beast2) if "beast2" in sampler else (options.beast1, beast1)
    command = [program, *peer.ONE_THREAD.split(), "-seed", str(options.seed), "-overwrite"]
    with open(folder / "screen", "w") as log:
        # The launcher is a shell script, so the signal must reach its group.
        process = subprocess.Popen(
            [*command, "run.xml"], cwd=folder, stdout=log, stderr=log, process_group=0
        )
        try:
            raise SystemExit(f"BEAST stopped with {process.wait(seconds)}: see {log.name}")
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path)
    add("out", type=Path)
    add("--beast1", default="beast-mcmc")
    add("--beast2", default="beast2-mcmc")
    add("--cases", nargs="+", choices=CASES, default=CASES)
    add(
        "--samplers",
        nargs="+",
        choices=["default", *PEERS],
        default=["default", "beast1", "beast2"],
    )
    add("--seconds", type=float, help="in place of each case's own time")
    add("--seed", type=int, default=1)
    add("--core", type=int, default=0)
    options = parser.parse_args()
    os.sched_setaffinity(0, {options.core})
    for name, sampler in itertools.product(options.cases, options.samplers):
        case, folder = CASES[name], options.out / name / sampler
        is_for_beast1 = case.curve is skygrid or case.holds_topology
        if (folder / "seconds").exists() or ("beast2" in sampler and is_for_beast1):
            continue
        folder.mkdir(parents=True, exist_ok=True)
        seconds = options.seconds or case.seconds
        (run_peer if sampler in PEERS else run_ours)(options, name, sampler, seconds, folder)
        (folder / "seconds").write_text(str(seconds))
        print(name, sampler, flush=True)


if __name__ == "__main__":
    main()

"""Give TreeNUTS and MrBayes the same wall time on one core, and keep their draws.

    python -m benchmarks.race DATA OUT --mrbayes mb --cases DS1 DS2

DATA has the files that cases.py names. Finished runs in OUT are not repeated, so two cores can each
take some cases. `benchmarks.race_report` makes the tables.
"""

import argparse
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import mrbayes
from benchmarks.cases import CASES
from benchmarks.tree_nuts import VARIANTS

MRBAYES = {"mrbayes-1": 1, "mrbayes-4": 4}


def run_ours(data, name, variant, seed, seconds, folder):
    folder.mkdir(parents=True, exist_ok=True)
    arguments = data, name, variant, seed, time.time(), seconds, folder
    subprocess.run([sys.executable, "-m", "benchmarks.tree_nuts", *map(str, arguments)], check=True)


def cpu_seconds():
    return sum(os.times()[2:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path)
    add("out", type=Path)
    add("--mrbayes", default="mb")
    add("--cases", nargs="+", choices=CASES, default=CASES)
    add("--samplers", nargs="+", choices=[*VARIANTS, *MRBAYES], default=["default", *MRBAYES])
    add("--seeds", type=int, default=4)
    add("--seconds", type=float, help="in place of each case's own time")
    add("--core", type=int, default=0)
    options = parser.parse_args()
    os.sched_setaffinity(0, {options.core})
    cached = set()
    for name, seed, sampler in itertools.product(
        options.cases, range(options.seeds), options.samplers
    ):
        case, folder = CASES[name], options.out / name / sampler / str(seed)
        if (folder / "cpu").exists():
            continue
        if sampler in VARIANTS and (sampler, case.model) not in cached:
            run_ours(options.data, name, sampler, seed, 0, folder)  # Fill Numba's disk cache.
            cached.add((sampler, case.model))
        seconds, before = options.seconds or case.seconds, cpu_seconds()
        if sampler in MRBAYES:
            genes = case.genes(options.data)
            mrbayes.run_for(seconds, options.mrbayes, genes, case, MRBAYES[sampler], seed, folder)
        else:
            run_ours(options.data, name, sampler, seed, seconds, folder)
        (folder / "cpu").write_text(f"{cpu_seconds() - before:.1f}")
        print(name, sampler, seed, (folder / "cpu").read_text(), "CPU seconds", flush=True)


if __name__ == "__main__":
    main()

"""Kill the command at random moments, and deny it room, and compare it with a run left alone.

    python -m validation.interruptions OUT [--full FOLDER] -- ALIGNMENT [OPTIONS OF run]

Every other kill lands while a file is being written. FOLDER is on a small disk of its own, which
this fills. The exit status is 1 if any draw differs.
"""

import argparse
import contextlib
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np

import numpyro_phylo as phylo

RESULTS = "trees.nex", "summary.nex", "chain1.log", "chain2.log"


def start(arguments, folder):
    command = sys.executable, "-m", "numpyro_phylo.cli", "run", *arguments, "--out", folder
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, "--resume"], **pipes)


def finish(process):
    """Its exit status, and its last message."""
    return process.communicate()[1].splitlines()[-1], process.returncode


def until_sampling(process):
    return next(line.strip() for line in process.stderr if " chains " in line)


def until_writing(process, folder):
    earlier = set(folder.glob(".*.tmp"))
    while process.poll() is None:
        if drafts := set(folder.glob(".*.tmp")) - earlier:
            return min(drafts).name[1:-37]
    return None


def kill_until_done(arguments, folder, rng):
    for attempt in range(1000):
        process = start(arguments, folder)
        began = until_sampling(process)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(rng.uniform(0, 25))
        file = until_writing(process, folder) if attempt % 2 else None
        process.send_signal(signal.SIGTERM if attempt % 4 == 2 else signal.SIGKILL)
        process.communicate()
        print(f"{began} Status {process.returncode}" + f", writing {file}" * bool(file), flush=True)
        if process.returncode == 0:
            return


def fill_then_free(arguments, folder):
    process, checkpoint = start(arguments, folder), folder / "checkpoint.nc"
    while not checkpoint.exists():
        time.sleep(0.01)
    saved = checkpoint.read_bytes()
    with contextlib.suppress(OSError), open(folder / "filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    message, status = finish(process)
    print(message)
    assert status == 1 and "No space left" in message and checkpoint.read_bytes() == saved
    (folder / "filler").unlink()
    assert finish(start(arguments, folder))[1] == 0


def is_same(folder, reference):
    draws = [phylo.from_arviz(each / "posterior.nc") for each in (folder, reference)]
    files = [[(each / name).read_bytes() for name in RESULTS] for each in (folder, reference)]
    same = jax.tree.all(jax.tree.map(np.array_equal, *draws)) and files[0] == files[1]
    print(f"{folder}: {'the same' if same else 'DIFFERENT'}")
    return same and not list(folder.glob(".*.tmp"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("arguments", nargs="+")
    parser.add_argument("--full", type=Path)
    options = parser.parse_args()
    alone, killed = options.out / "alone", options.out / "killed"
    shutil.rmtree(killed, ignore_errors=True)
    assert finish(start(options.arguments, alone))[1] == 0
    kill_until_done(options.arguments, killed, np.random.default_rng(0))
    results = [is_same(killed, alone)]
    if options.full:
        fill_then_free(options.arguments, options.full / "results")
        results.append(is_same(options.full / "results", alone))
    return int(not all(results))


if __name__ == "__main__":
    raise SystemExit(main())

"""SBNGuide from the alignment to the evidence, and its iterations beside those of vbpi-torch.

taskset -c 0 python -m benchmarks.variational DATA OUT --vbpi CLONE --python PYTHON

In the clone, the masks of `vector_sbnModel.py` must be `torch.bool`, and be inverted by `~`.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.cases import CASES

PEER_STEPS = 200_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--cases", nargs="+", default=[f"DS{i}" for i in range(1, 9)])
    parser.add_argument("--seed", default="0")
    parser.add_argument("--support", choices=["default", "search_dag"], default="default")
    parser.add_argument("--vbpi", help="a clone of zcrabbit/vbpi-torch")
    parser.add_argument("--python", default=sys.executable, help="one that can run it")
    options = parser.parse_args()
    for name in options.cases:
        folder = options.out / f"{name}-{options.support}-{options.seed}"
        folder.mkdir(parents=True, exist_ok=True)
        command = "-m", "benchmarks.sbn_fit", options.data, name, options.seed, options.support
        with open(folder / "log", "w") as log:
            command += str(time.time()), folder
            subprocess.run([sys.executable, *command], check=True, stderr=log)
        result = json.loads((folder / "fit.json").read_text())
        if options.vbpi:
            files = options.vbpi, options.data / CASES[name].file, folder / "support.nwk"
            script = Path(__file__).with_name("vbpi_torch.py")
            seconds = float(subprocess.check_output([options.python, script, *files]))
            result["vbpi_step_seconds"] = seconds
            result["step_ratio"] = seconds / result["step_seconds"]
            result["fit_ratio"] = PEER_STEPS * seconds / result["fit_seconds"]
        print(name, json.dumps(result), flush=True)


if __name__ == "__main__":
    main()

"""Seconds for one iteration of vbpi-torch. Run it with a Python that has that program's needs.

python vbpi_torch.py CLONE ALIGNMENT TREES
"""

import importlib
import sys
import time
from pathlib import Path

import ete3
import numpy as np

NUM_WARMUP, NUM_TIMED = 10, 100


def main():
    clone, alignment, trees = sys.argv[1:]
    sys.path.insert(0, str(Path(clone, "unrooted")))
    files, helpers, vbpi = map(importlib.import_module, ["dataManipulation", "utils", "vbpi"])
    data, taxa = files.loadData(alignment, "fasta")
    support = dict(enumerate(map(ete3.Tree, Path(trees).read_text().splitlines())))
    tables = helpers.get_support_from_mcmc(taxa, support, list(support))
    model = vbpi.VBPI(taxa, *tables, data, np.full(4, 0.25), ("JC", 1.0), psp=True)
    model.learn(0.001, NUM_WARMUP)
    began = time.perf_counter()
    model.learn(0.001, NUM_TIMED)
    print((time.perf_counter() - began) / NUM_TIMED)


if __name__ == "__main__":
    main()

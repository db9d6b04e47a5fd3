"""Compare the tree of maximum clade credibility with TreeAnnotator's, node by node.

    python -m validation.treeannotator LOG... --program treeannotator [--program ANOTHER]

Each LOG holds dated trees. The exit status is 1 if a clade, or any number at one, differs.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import numpyro_phylo as phylo
from benchmarks.race_report import print_table
from tests.reference import clades

ROUNDING = 1e-9
KEYS = ["posterior", *(x + y for x in ("height", "length", "rate") for y in ("", "_median"))]
KEYS += ["height_95%_HPD", "rate_95%_HPD"]


def annotated_by(program, trees, heights):
    """It gets whole trees, since the log may have been cut off."""
    with tempfile.TemporaryDirectory() as folder:
        phylo.write_trees(trees, log := Path(folder, "log.trees"))
        command = program, "-burnin", "0", "-heights", heights, log, Path(folder, "mcc.tree")
        subprocess.run(command, check=True, capture_output=True)
        return phylo.read_tree(command[-1])


def differences(ours, theirs):
    """Relative to the largest value of each kind. It has no statistics of tips' heights."""
    mine, others = clades(ours), clades(theirs)
    if mine.keys() != others.keys():
        return {"clades": np.inf}
    nodes = np.array([(mine[x], others[x]) for x in mine if 1 < len(x) < len(ours.taxa)]).T
    pairs = {"branches": (ours.branch_lengths, theirs.branch_lengths)}
    for key in KEYS:
        if key in theirs.annotations:
            pairs[key] = ours.annotations[key], theirs.annotations[key]
    found = {}
    for key, (one, other) in pairs.items():
        both = [
            (x, y) for x, y in zip(one[nodes[0]], other[nodes[1]], strict=True) if y is not None
        ]
        values = np.array(both, float)
        found[key] = abs(values[:, 0] - values[:, 1]).max() / abs(values).max()
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--program", action="append", required=True)
    options, rows, worst = parser.parse_args(), [], 0.0
    for log in options.logs:
        trees = phylo.read_logs(log).trees[0]
        for program in options.program:
            for theirs, ours in ("median", "median"), ("CA", "common_ancestor"):
                summary = phylo.summary_tree(trees, "mcc", heights=ours)
                found = differences(summary, annotated_by(program, trees, theirs))
                key = max(found, key=found.get)
                worst = max(worst, found[key])
                rows.append(
                    [log, len(trees), program, ours, len(found), f"{found[key]:.0e} ({key})"]
                )
    print_table(
        ["Log", "Trees", "Program", "Heights", "Kinds compared", "Largest difference"], rows
    )
    return int(not worst < ROUNDING)


if __name__ == "__main__":
    raise SystemExit(main())

"""A small subsplit DAG, from its root on the left to its taxa on the right."""

from typing import Any

import numpy as np

from numpyro_phylo.plots.axes import ACCENT, LINE, axes_or_new, shown, text_style
from numpyro_phylo.subsplits.dag import SubsplitDAG
from numpyro_phylo.subsplits.edges import SOURCE, node_sides
from numpyro_phylo.subsplits.summaries import choice_probabilities

MAX_SUBSPLITS = 100
_SIDE_COLOURS = np.array([ACCENT, "#d9822b"])
_LONGEST_LABEL, _BOW = 14, 0.4


def plot_dag(dag: SubsplitDAG, ax: Any = None) -> Any:
    """Each subsplit is a box, and the edges from its two sides have two colours.

    A tree takes one edge of each colour from each box that it reaches. A wider edge is in more of
    the trees. Boxes list the taxa by their numbers, or count them if they are many.
    """
    from matplotlib.collections import LineCollection

    tables, num_taxa = dag.support.tables, len(dag.taxa)
    if len(tables.subsplits) > MAX_SUBSPLITS:
        raise ValueError(
            f"This DAG has {len(tables.subsplits):,} subsplits, and at most {MAX_SUBSPLITS} can be "
            'drawn. Build it from fewer trees or taxa, with estimator="ccd1".'
        )
    edges = dag.support.edges
    x, y = _layout(edges.parent, edges.child, num_taxa)
    ax = axes_or_new(ax, (2.5 + 1.1 * np.ptp(x), 1 + 0.5 * np.ptp(y)))

    made = np.append(choice_probabilities(tables, np.asarray(dag.log_probs)), 1.0)
    reached = np.bincount(num_taxa + tables.subsplit, made[:-1])
    parent, side, child, choice = (each[edges.parent != SOURCE] for each in edges[:4])
    shares = reached[parent] * np.exp(np.append(dag.log_probs, 0.0)[choice])
    # Long edges bow, so that they do not seem to end at a box on the way.
    along, span = np.linspace(0, 1, 25)[:, None], x[child] - x[parent]
    bow = np.sin(np.pi * along) * _BOW * (span > 1) * np.where(y[child] > y[parent], 1, -1)
    points = x[parent] + along * span, y[parent] + along * (y[child] - y[parent]) + bow
    lines: Any = np.stack(points).transpose(2, 1, 0)
    alpha = np.where(child < num_taxa, 0.2, 1.0)  # A box's label already shows its taxa.
    ax.add_collection(
        LineCollection(lines, colors=_SIDE_COLOURS[side], lw=0.4 + 3 * shares, alpha=alpha)
    )

    names = [f" {number} {shown(name)}" for number, name in enumerate(dag.taxa, 1)]
    style = text_style(names) | {"size": 8, "va": "center"}
    for taxon, name in enumerate(names):
        ax.text(x[taxon], y[taxon], name, **style)
    box = {"boxstyle": "round", "fc": "white", "ec": LINE, "lw": 0.6}
    for node, sides in enumerate(node_sides(tables)[num_taxa:], num_taxa):
        label = " | ".join(_label(clade, num_taxa) for clade in sides)
        ax.text(x[node], y[node], label, ha="center", bbox=box, **style | {"size": 7})
    ax.set(xlim=(x.min() - 0.6, 0), ylim=(y.max() + 0.6, y.min() - 0.6))
    ax.set_axis_off()
    return ax


def _layout(parent: np.ndarray, child: np.ndarray, num_taxa: int) -> tuple[np.ndarray, np.ndarray]:
    """A column for each height. Each node lies as near its children as its column allows."""
    height, y = np.zeros(child.max() + 2, int), np.zeros(child.max() + 1)
    for upper, lower in zip(parent, child, strict=True):
        height[upper] = max(height[upper], height[lower] + 1)
    order: dict[int, None] = {}
    height, pending = height[:SOURCE], [SOURCE]
    while pending:
        if (node := pending.pop()) not in order:
            order[node] = None
            pending += child[parent == node][::-1].tolist()
    y[[node for node in order if 0 <= node < num_taxa]] = np.arange(num_taxa)
    for column in range(1, height.max() + 1):
        (nodes,) = np.nonzero(height == column)
        wanted = np.array([y[child[parent == node]].mean() for node in nodes])
        ranks = np.arange(len(nodes))
        spaced = np.maximum.accumulate(np.sort(wanted) - ranks) + ranks
        y[nodes[wanted.argsort()]] = spaced - spaced.mean() + wanted.mean()
    return -height, y


def _label(clade: int, num_taxa: int) -> str:
    numbers = " ".join(str(taxon + 1) for taxon in range(num_taxa) if clade >> taxon & 1)
    return numbers if len(numbers) <= _LONGEST_LABEL else f"{clade.bit_count()} taxa"

"""One tree with its support and ages, and many trees on top of each other."""

from typing import Any, NamedTuple

import numpy as np

from numpyro_phylo.diagnostics.posterior import Draws, Posterior
from numpyro_phylo.diagnostics.summary_tree import consensus
from numpyro_phylo.plots.axes import (
    ACCENT,
    FAINT,
    LINE,
    axes_or_new,
    chain_colours,
    chain_legend,
    shown,
    text_style,
    time_axis,
)
from numpyro_phylo.trees.clades import Clades, depths
from numpyro_phylo.trees.rooting import rooted
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree, stack_trees

# In points.
_LARGEST_TEXT, _SMALLEST_TEXT = 9.0, 3.5
_WIDTH, _TALLEST = 9.0, 150.0  # In inches.
_SUPPORT_COLOUR = "#b03a2e"


def tree_figure_size(num_taxa: int) -> tuple[float, float]:
    """Tall enough to read every name, up to some 2,000 of them."""
    row = np.interp(num_taxa, [20, 200], [0.24, 0.11])
    return _WIDTH, float(np.clip(0.8 + num_taxa * row, 2.0, _TALLEST))


class _Layout(NamedTuple):
    x: np.ndarray
    y: np.ndarray

    @classmethod
    def of(cls, tree: Tree, rows: np.ndarray | None = None) -> _Layout:
        """Tips take these rows, or else small clades come first. A node is amid its children."""
        parent, num_taxa = np.asarray(tree.parent), len(tree.taxa)
        sizes = Clades.of(parent[None], num_taxa).sizes[0]
        downwards = np.lexsort((sizes, depths(parent, np.ones(tree.num_branches))))
        downwards = downwards[parent[downwards] >= 0].tolist()
        if rows is None:
            rows, filled = np.zeros((2, tree.num_nodes))
            for node in downwards:
                rows[node] = rows[parent[node]] + filled[parent[node]]
                filled[parent[node]] += sizes[node]
        top, bottom = np.full(tree.num_nodes, np.inf), np.full(tree.num_nodes, -np.inf)
        top[:num_taxa] = bottom[:num_taxa] = rows[:num_taxa]
        for node in reversed(downwards):
            middle, above = (top[node] + bottom[node]) / 2, parent[node]
            top[above], bottom[above] = min(top[above], middle), max(bottom[above], middle)
        lengths = tree.branch_lengths if tree.has_lengths else np.ones(tree.num_branches)
        x = np.asarray(tree.dates) if isinstance(tree, TimeTree) else depths(parent, lengths)
        return cls(x, (top + bottom) / 2)


def plot_tree(tree: Tree, ax: Any = None, *, support: bool = True, age_bars: bool = True) -> Any:
    """A tree as it hangs, such as one from `summary_tree`. Root it first with `rooted`.

    Names are left out if the axes are too low for them. New axes are made to fit.

    :param support: whether to write the labels of inner nodes, apart from those that round to 1.
    :param age_bars: whether to draw each node's 95% interval, if the tree is dated and has them.
    """
    from matplotlib.collections import LineCollection

    if tree.batch_shape:
        raise ValueError("Expected one tree, found a batch. Use summary_tree, or plot_trees.")
    tree = rooted(tree, tree.taxa[:1]) if tree.num_nodes == 2 else tree
    ax, (x, y) = axes_or_new(ax, tree_figure_size(len(tree.taxa))), _Layout.of(tree)
    above, size = np.asarray(tree.parent)[:-1], _text_size(ax, tree)
    corners = np.array([(x[above], y[above]), (x[above], y[:-1]), (x[:-1], y[:-1])])
    width = float(np.clip(size / 8, 0.3, 1.1))
    ax.add_collection(LineCollection(corners.transpose(2, 0, 1).tolist(), colors=LINE, lw=width))

    inner, none = range(len(tree.taxa), tree.num_nodes), np.full(tree.num_nodes, None)
    intervals = tree.annotations.get("height_95%_HPD", none)
    if age_bars and isinstance(tree, TimeTree) and (nodes := np.flatnonzero(intervals)).size:
        ends = tree.present - np.array(intervals[nodes].tolist()).T
        ax.hlines(y[nodes], *ends, ACCENT, lw=max(size / 2, 0.6), alpha=0.35, zorder=1)
    labels = tree.annotations.get("label", tree.annotations.get("posterior", none))
    texts = {node: _support_text(labels[node]) for node in inner if support}
    style = text_style(texts.values()) | {"size": 0.8 * size, "color": _SUPPORT_COLOUR}
    for node, text in texts.items():
        if text and size >= _SMALLEST_TEXT:
            place = {"xytext": (-1, 0.5), "textcoords": "offset points", "in_layout": False}
            ax.annotate(text, (x[node], y[node]), ha="right", va="bottom", **place, **style)
    _frame(ax, tree, _Layout(x, y))
    return ax


def plot_trees(draws: Draws, ax: Any = None, *, num_trees: int = 100) -> Any:
    """Evenly spaced draws over each other, as in DensiTree, in a colour for each chain.

    Unrooted trees are all rooted on one taxon: that nearest to their consensus's midpoint.
    """
    from matplotlib.collections import LineCollection

    posterior = Posterior.of(draws)
    trees, guide = stack_trees(posterior.trees), consensus(posterior, 0.0)
    picked = np.unique(np.linspace(0, len(trees) - 1, num_trees).astype(int))
    some, outgroup = list(trees[picked]), None
    if not isinstance(guide, TimeTree):
        outgroup = _outgroup(guide)
        guide, *some = (rooted(tree, outgroup) for tree in (guide, *some))
    ax, layout = axes_or_new(ax, tree_figure_size(len(trees.taxa))), _Layout.of(guide)
    lines = []
    for tree in some:
        nodes = np.stack(_Layout.of(tree, layout.y), axis=1)
        lines.append(np.stack([nodes[:-1], nodes[tree.parent[:-1]]], axis=1))
    colours = chain_colours(posterior.shape[0])[picked // posterior.shape[1]]
    order = np.random.default_rng(0).permutation(len(lines))  # No chain hides the others.
    colours = np.repeat(colours[order], [len(lines[i]) for i in order], axis=0)
    style = {"lw": 0.6, "alpha": min(2 / np.sqrt(len(lines)), 1.0) / 2, "rasterized": True}
    segments: Any = np.vstack([lines[i] for i in order])
    ax.add_collection(LineCollection(segments, colors=colours, **style))
    _frame(ax, guide, layout)
    chain_legend(ax, chain_colours(posterior.shape[0]), beside=False)
    return ax


def _outgroup(tree: Tree) -> tuple[str]:
    """Any one taxon is a clade of every tree."""
    middle = rooted(tree) if tree.has_lengths else tree
    steps = depths(middle.parent, np.ones(middle.num_branches))
    return (tree.taxa[steps[: len(tree.taxa)].argmin()],)


def _text_size(ax: Any, tree: Tree) -> float:
    height = ax.get_position().height * ax.figure.bbox.height / ax.figure.dpi * 72
    return min(_LARGEST_TEXT, height / len(tree.taxa))


def _support_text(label: Any) -> str:
    try:
        value = float(label)
    except TypeError, ValueError:
        return "" if label is None else shown(str(label))
    return f"{value:g}" if value > 1 else f"{value:.2f}".removeprefix("0") * (value < 0.995)


def _frame(ax: Any, tree: Tree, layout: _Layout) -> None:
    """The axis, and the names in a column with a faint line from each tip."""
    from matplotlib.transforms import offset_copy

    num_taxa, size = len(tree.taxa), _text_size(ax, tree)
    x, y = layout.x[:num_taxa], layout.y[:num_taxa]
    ax.margins(x=0.02)
    ax.autoscale_view()
    ax.set(xlim=ax.get_xlim(), ylim=(num_taxa - 0.3, -0.7), yticks=[])
    ax.spines["left"].set_visible(False)
    if size >= _SMALLEST_TEXT:
        ax.hlines(y, x, ax.get_xlim()[1], FAINT, ":", lw=0.6, zorder=0)
        names = list(map(shown, tree.taxa))
        beside = offset_copy(ax.get_yaxis_transform(), ax.figure, x=3, units="points")
        style = text_style(names) | {"size": size, "va": "center", "transform": beside}
        for name, row in zip(names, y, strict=True):
            ax.text(1, row, name, **style)
    if isinstance(tree, TimeTree):
        time_axis(ax, tree.present)
        ax.grid(axis="x", color=FAINT, lw=0.4)
        ax.set_axisbelow(True)
    else:
        ax.set_xlabel("Distance from the root" if tree.has_lengths else "Branches from the root")
    if num_taxa > 60:  # The foot of a tall figure is far away.
        ax.tick_params(axis="x", top=True, labeltop=True)

"""Figures that set chains beside each other."""

from typing import Any

import numpy as np

from numpyro_phylo.diagnostics.posterior import Draws, Posterior
from numpyro_phylo.diagnostics.split_checks import tree_diagnostics
from numpyro_phylo.diagnostics.tree_space import tree_space
from numpyro_phylo.plots.axes import (
    FAINT,
    axes_or_new,
    chain_colours,
    chain_legend,
    shown,
    text_style,
)

_JITTER, _MOST_POINTS = 0.04, 2000


def plot_trace(values: np.ndarray, name: str, ax: Any = None) -> Any:
    """One number, of shape (chains, draws)."""
    ax, draws = axes_or_new(ax), np.arange(0, values.shape[1], 1 + values.size // _MOST_POINTS)
    for chain, colour in zip(values, chain_colours(len(values)), strict=True):
        ax.plot(draws, chain[draws], color=colour, lw=0.5, alpha=0.7)
    ax.set_title(shown(name), size="medium", **text_style([name]))
    ax.set_xlabel("Draw")
    ax.ticklabel_format(axis="y", useOffset=False)
    return ax


def plot_tree_space(draws: Draws, ax: Any = None, *, num_trees: int = 1000) -> Any:
    """Evenly spaced draws of each chain, placed so that distances follow Robinson-Foulds's.

    Later draws are darker. Chains that agree overlap. Points are jittered, so that repeats show.
    """
    posterior, ax = Posterior.of(draws), axes_or_new(ax)
    points, shares = tree_space(posterior, num_trees)
    num_chains, num_draws, _ = points.shape
    rng, colours = np.random.default_rng(0), chain_colours(num_chains)
    points = points + rng.normal(0, _JITTER * max(points.std(), 1.0), points.shape)
    faded = np.repeat(colours[:, None], num_draws, axis=1)
    faded[..., 3] = np.linspace(0.25, 0.7, num_draws)
    order = rng.permutation(num_chains * num_draws)  # No chain hides the others.
    ax.scatter(
        *points.reshape(-1, 2)[order].T, 10, faded.reshape(-1, 4)[order], lw=0, rasterized=True
    )
    labels = (f"Axis {i} ({share:.0%} of the variation)" for i, share in enumerate(shares, 1))
    ax.set(**dict(zip(("xlabel", "ylabel"), labels, strict=True)))
    ax.set_aspect("equal", "datalim")
    chain_legend(ax, colours)
    return ax


def plot_split_frequencies(draws: Draws, ax: Any = None, *, min_frequency: float = 0.01) -> Any:
    """Each split's frequency in the first chain against that in each other. A lone chain is cut in
    two. Chains that agree lie on the diagonal."""
    checks, ax = tree_diagnostics(draws, min_frequency), axes_or_new(ax)
    first, *others = checks.frequencies
    colours = chain_colours(len(checks.frequencies))[int(len(others) > 1) :][: len(others)]
    ax.axline((0, 0), slope=1, color=FAINT, zorder=0)
    for frequencies, colour in zip(others, colours, strict=True):
        ax.scatter(first, frequencies, 14, [colour], alpha=0.7, lw=0, rasterized=True)
    kind = "Clade" if checks.splits.rooted else "Split"
    here, there = "chain 1", "chain 2" if len(others) == 1 else "the other chains"
    if checks.num_chains == 1:
        here, there = "the first half", "the second half"
    ax.set(xlabel=f"{kind} frequency in {here}", ylabel=f"{kind} frequency in {there}")
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    chain_legend(ax, colours, first=2)
    return ax

"""Figures over calendar time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from numpyro_phylo.data.dates import TipDates
from numpyro_phylo.diagnostics.node_statistics import LEVEL
from numpyro_phylo.diagnostics.posterior import Draws, Posterior
from numpyro_phylo.distributions.coalescent import Coalescent
from numpyro_phylo.mcmc.chains import count, taken
from numpyro_phylo.plots.axes import ACCENT, LINE, axes_or_new, shown, text_style, time_axis
from numpyro_phylo.populations.curves import Skygrid, Skyline, as_curve
from numpyro_phylo.target.sites import Trace, unwrap
from numpyro_phylo.trees.clades import depths
from numpyro_phylo.trees.rooting import rooted
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree

_NUM_POINTS, _MOST_DRAWS = 200, 2000
_OUTLYING, _MOST_NAMED = 3.0, 5


def plot_through_time(
    dates: ArrayLike, values: ArrayLike, ax: Any = None, *, label: str = "", scale: str = "linear"
) -> Any:
    """The median and the central 95% interval of draws of shape (..., dates)."""
    ax, times = axes_or_new(ax), np.asarray(dates, float)
    if np.shape(values)[-1:] != times.shape:
        raise ValueError(f"Found dates of shape {times.shape} for draws of {np.shape(values)}.")
    levels = (1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2
    lower, median, upper = np.quantile(np.reshape(values, (-1, len(times))), levels, axis=0)
    ax.fill_between(times, lower, upper, color=ACCENT, alpha=0.25, lw=0, label="95% interval")
    ax.plot(times, median, color=ACCENT, label="Median")
    ax.set(yscale=scale, xlim=(times.min(), times.max()))
    ax.set_ylabel(label, **text_style([label]))
    time_axis(ax, times.max())
    return ax


def plot_population_size(
    draws: Draws, pop_size: Callable[[dict[str, Any]], Any] | None = None, ax: Any = None
) -> Any:
    """The size from the median date of the root to the present.

    :param draws: a run with one dated tree.
    :param pop_size: gives, from one draw's sites, a size or a curve. By default it is what the
        model passed to `Coalescent`.
    """
    posterior = Posterior.of(draws)
    if pop_size is None and not has_coalescent(posterior):
        raise ValueError("These draws have no model with a Coalescent, so pass pop_size.")
    dates, sizes = _on_grid(posterior, pop_size or partial(_curve_in_model, posterior))
    label = "Effective size × generation time"
    return plot_through_time(dates, sizes, ax, label=label, scale="log")


def has_coalescent(posterior: Posterior) -> bool:
    if posterior.model is None or len(posterior.tree_sites) != 1:
        return False
    trace = posterior.model.trace_draw(posterior.samples, (0, 0))
    return isinstance(_tree_prior(posterior, trace), Coalescent)


def _tree_prior(posterior: Posterior, trace: Trace) -> Any:
    return unwrap(trace[posterior.tree_sites[0]].get("fn"))


def _curve_in_model(posterior: Any, draw: dict[str, Any]) -> Any:
    return _tree_prior(posterior, posterior.model.trace(draw)).curve


def plot_reproduction_number(
    draws: Draws,
    site: str,
    ax: Any = None,
    *,
    change_times: ArrayLike | str | None = None,
    dates: ArrayLike | None = None,
) -> Any:
    """R(t), with a line at one.

    :param site: one with a value for each epoch from the present backwards, or for each date.
    :param change_times: as for `BirthDeathSkyline`, or the name of the site that holds them.
    :param dates: in place of those, the date of each value.
    """
    posterior = Posterior.of(draws)
    if (change_times is None) == (dates is None):
        raise ValueError("Give either change_times or dates.")

    def steps(draw: dict[str, Any]) -> Skygrid:
        times: Any = draw[change_times] if isinstance(change_times, str) else change_times
        return Skygrid(draw[site], times)

    curve = _on_grid(posterior, steps) if dates is None else (dates, posterior[site])
    ax = plot_through_time(*curve, ax, label="R(t)")
    ax.axhline(1.0, color=LINE, ls="--", lw=0.8)
    ax.set_ylim(bottom=0)
    return ax


def _on_grid(posterior: Posterior, curve_of: Callable[[Any], Any]) -> tuple[np.ndarray, Any]:
    if not isinstance(trees := posterior.trees, TimeTree):
        raise ValueError("A curve through time needs a dated tree, and this one is not.")
    (site,) = posterior.tree_sites
    heights = np.linspace(np.median(trees.root_height), 0, _NUM_POINTS)

    def values(draw: dict[str, Any]) -> Any:
        curve = as_curve(curve_of(draw))
        return (curve.on(draw[site]) if isinstance(curve, Skyline) else curve)(heights)

    samples = posterior.pooled()
    some = taken(samples, slice(None, None, 1 + count(samples) // _MOST_DRAWS))
    return trees.present - heights, jax.jit(jax.vmap(values))(some)


def plot_root_to_tip(tree: Tree, dates: TipDates, ax: Any = None) -> Any:
    """Each tip's distance from the root against its date, with the least-squares line.

    The slope is a rough clock rate, and the furthest outliers are named.

    :param tree: with lengths in substitutions. If it has no root, it gets the one that fits best.
    """
    ax, dates = axes_or_new(ax), dates.select_taxa(tree.taxa)
    if not np.ptp(times := dates.midpoints):
        raise ValueError(f"All taxa have one date in {dates.source}, so there is no line to fit.")
    tree = tree if tree.has_root else rooted(tree, dates=dates)
    distances = depths(tree.parent, tree.branch_lengths)[: len(tree.taxa)]
    slope, at_mean = np.polyfit(times - times.mean(), distances, 1)
    residuals = distances - (at_mean + slope * (times - times.mean()))

    ax.hlines(distances, dates.earliest, dates.latest, ACCENT, lw=0.6, alpha=0.5)
    ax.scatter(times, distances, 16, ACCENT, alpha=0.7, lw=0)
    ax.axline((times.mean(), at_mean), slope=slope, color=LINE, lw=1)
    for tip in np.argsort(-abs(residuals))[:_MOST_NAMED]:
        if abs(residuals[tip]) > _OUTLYING * residuals.std() > 1e-9 * distances.max():
            name = shown(tree.taxa[tip])
            side = 1 if times[tip] < np.ptp(times) / 2 + times.min() else -1
            place = {"xytext": (4 * side, 0), "textcoords": "offset points", "va": "center"}
            style = text_style([name]) | {"size": 7, "ha": "left" if side > 0 else "right"}
            ax.annotate(name, (times[tip], distances[tip]), **place, **style)
    title = "Distances do not grow with the date"
    if slope > 0:
        explained, root = 1 - residuals.var() / distances.var(), times.mean() - at_mean / slope
        title = f"Rate {slope:.3g}, root at {root:.6g}, R² = {explained:.2f}"
    ax.set_title(title, size="medium")
    ax.set_ylabel("Distance from the root")
    time_axis(ax, dates.present)
    return ax

"""Population size against height, which is time before the present.

A size is in units of time: the effective size times the time between generations.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from numpyro_phylo.compiled.arrays import as_floats, is_concrete, namespace
from numpyro_phylo.evolution.parameters import Parameterised, positive
from numpyro_phylo.populations.numerics import expm1_ratio, log1p_ratio

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)


class PopulationCurve(Parameterised, ABC):
    """Subclass this, with `event_dims` naming the parameters, to add a curve with an integral."""

    @abstractmethod
    def log_size(self, heights: Any) -> Array: ...

    @abstractmethod
    def intensity(self, start: Any, end: Any) -> Array:
        """The integral of one over the size, from each height to another."""

    def __call__(self, heights: ArrayLike) -> Array:
        return jnp.exp(self.log_size(as_floats(heights)))

    def after(self, num_coalescences: Any, num_taxa: int) -> PopulationCurve:
        """The curve that holds once so many pairs of lineages have met."""
        return self

    def steps(self) -> tuple[Any, Any]:
        """The heights at which the size jumps, and by how much its log does."""
        return np.zeros(0), np.zeros(0)


class ConstantSize(PopulationCurve):
    event_dims: ClassVar = {"size": 0}

    def __init__(self, size: ArrayLike) -> None:
        self.size = positive("size", size)

    def log_size(self, heights: Any) -> Array:
        return jnp.log(self.size) + jnp.zeros_like(heights)

    def intensity(self, start: Any, end: Any) -> Array:
        return (end - start) / self.size


class ExponentialGrowth(PopulationCurve):
    """N(t) = size exp(-growth_rate t), where `size` is that at the present."""

    event_dims: ClassVar = {"size": 0, "growth_rate": 0}

    def __init__(self, size: ArrayLike, growth_rate: ArrayLike) -> None:
        self.size, self.growth_rate = positive("size", size), as_floats(growth_rate)

    def log_size(self, heights: Any) -> Array:
        return jnp.log(self.size) - self.growth_rate * heights

    def intensity(self, start: Any, end: Any) -> Array:
        return (end - start) * expm1_ratio(self.growth_rate * (end - start)) / self(start)


class LogisticGrowth(PopulationCurve):
    """N(t) = capacity / (1 + exp(growth_rate (t - midpoint))), where `midpoint` is a height."""

    event_dims: ClassVar = {"capacity": 0, "growth_rate": 0, "midpoint": 0}

    def __init__(self, capacity: ArrayLike, growth_rate: ArrayLike, midpoint: ArrayLike) -> None:
        self.capacity = positive("capacity", capacity)
        self.growth_rate, self.midpoint = as_floats(growth_rate), as_floats(midpoint)

    def log_size(self, heights: Any) -> Array:
        excess = jax.nn.softplus(self.growth_rate * (heights - self.midpoint))
        return jnp.log(self.capacity) - excess

    def intensity(self, start: Any, end: Any) -> Array:
        # From the end at which the exponential is larger, so that neither factor overflows alone.
        peak, other = (
            jnp.where(self.growth_rate > 0, *ends) for ends in [(end, start), (start, end)]
        )
        excess = jnp.exp(self.growth_rate * (peak - self.midpoint))
        excess *= expm1_ratio(self.growth_rate * (other - peak))
        return (end - start) * (1 + excess) / self.capacity


class _Piecewise(PopulationCurve):
    """Each piece begins at an edge. The first also covers what is younger, and the last is flat."""

    @abstractmethod
    def _edges(self) -> Any: ...

    @abstractmethod
    def _within(self, piece: Any, span: Any) -> Array:
        """The intensity over so much of each piece."""

    def _locate(self, heights: Any) -> tuple[Array, Array]:
        piece = piece_at(self._edges()[1:], heights)
        return piece, heights - jnp.asarray(self._edges())[piece]

    def intensity(self, start: Any, end: Any) -> Array:
        widths = jnp.diff(self._edges())
        before = jnp.pad(self._within(np.arange(len(widths)), widths).cumsum(), (1, 0))
        first, last = self._locate(start), self._locate(end)
        return before[last[0]] - before[first[0]] + (self._within(*last) - self._within(*first))


class Skygrid(_Piecewise):
    """Sizes that change at set heights (Gill et al. 2013). The last goes on for ever.

    :param sizes: from the present backwards. Give them a smoothing prior of your own.
    :param change_times: the increasing heights between them, or the last of evenly spaced ones.

    >>> Skygrid([1.0, 2.0, 4.0], 10.0)([0.0, 7.0, 99.0]).round(3).tolist()
    [1.0, 2.0, 4.0]
    """

    event_dims: ClassVar = {"sizes": 1, "change_times": 1}

    def __init__(self, sizes: ArrayLike, change_times: ArrayLike) -> None:
        self.sizes = _vector("sizes", positive("sizes", sizes))
        self.change_times = checked_change_times(change_times, self.sizes.shape[-1])

    def _edges(self) -> Any:
        return namespace(self.change_times).append(0.0, self.change_times)

    def _within(self, piece: Any, span: Any) -> Array:
        return span / jnp.asarray(self.sizes)[piece]

    def log_size(self, heights: Any) -> Array:
        return jnp.log(self.sizes)[piece_at(self.change_times, heights)]

    def steps(self) -> tuple[Any, Any]:
        return self.change_times, jnp.diff(jnp.log(self.sizes))


class PiecewiseLinear(_Piecewise):
    """Straight lines through sizes on a grid, such as an epidemic model's, and flat beyond it.

    :param heights: in either order. For a grid of dates, pass ``tips.present - dates``.
    """

    event_dims: ClassVar = {"heights": 1, "sizes": 1}

    def __init__(self, heights: ArrayLike, sizes: ArrayLike) -> None:
        times = _vector("heights", as_floats(heights))
        values = _vector("sizes", positive("sizes", sizes))
        if times.shape != values.shape:
            raise ValueError(f"Found {times.shape[-1]} heights for {values.shape[-1]} sizes.")
        order = times.argsort()
        self.heights, self.sizes = times[order], namespace(order, values).asarray(values)[order]
        if is_concrete(times) and not (np.diff(self.heights) > 0).all():
            raise ValueError(f"heights must all differ, found {heights}.")

    def _edges(self) -> Any:
        return self.heights

    def _growth(self, piece: Any, span: Any) -> tuple[Array, Array]:
        """The size at the edge, and the share by which it has grown."""
        sizes = jnp.asarray(self.sizes)
        slopes = jnp.append(jnp.diff(sizes) / jnp.diff(self.heights), 0.0)
        return sizes[piece], jnp.where(span < 0, 0.0, span) * slopes[piece] / sizes[piece]

    def _within(self, piece: Any, span: Any) -> Array:
        size, growth = self._growth(piece, span)
        return span / size * log1p_ratio(growth)

    def log_size(self, heights: Any) -> Array:
        size, growth = self._growth(*self._locate(heights))
        return jnp.log(size) + jnp.log1p(growth)


class Skyline(PopulationCurve):
    """Sizes that change at coalescences (Drummond et al. 2005).

    :param sizes: from the present backwards. With one for each coalescence, it is the skyride.
    :param group_sizes: how many coalescences have each size. By default they share them evenly.
    """

    event_dims: ClassVar = {"sizes": 1}

    def __init__(self, sizes: ArrayLike, group_sizes: Sequence[int] | None = None) -> None:
        self.sizes = _vector("sizes", positive("sizes", sizes))
        self.group_sizes = None if group_sizes is None else tuple(map(int, group_sizes))

    def _groups(self, num_taxa: int) -> np.ndarray:
        count = self.sizes.shape[-1]
        groups = self.group_sizes or [*map(len, np.array_split(range(num_taxa - 1), count))]
        if len(groups) != count or min(groups) < 1 or sum(groups) != num_taxa - 1:
            raise ValueError(
                f"Each of {count} sizes needs a share of the {num_taxa - 1} coalescences, but the "
                f"groups are {list(groups)}."
            )
        return np.array(groups)

    def after(self, num_coalescences: Any, num_taxa: int) -> PopulationCurve:
        groups = self._groups(num_taxa)
        return ConstantSize(jnp.asarray(self.sizes).repeat(groups)[num_coalescences])

    def on(self, tree: Any) -> Skygrid:
        """The curve through time on one `TimeTree`."""
        num_taxa = len(tree.taxa)
        ends = self._groups(num_taxa).cumsum()[:-1] - 1
        return Skygrid(self.sizes, jnp.sort(tree.heights[num_taxa:])[ends])

    def log_size(self, heights: Any) -> Array:
        raise TypeError("A skyline's changes are those of a tree. Use skyline.on(tree)(heights).")

    def intensity(self, start: Any, end: Any) -> Array:
        return self.log_size(start)


class SizeFunction(PopulationCurve):
    """Any smooth JAX function from one height to a size, integrated by quadrature."""

    def __init__(self, function: Callable[[Array], Array]) -> None:
        self.function = function

    def __call__(self, heights: ArrayLike) -> Array:
        one = lambda height: jnp.reshape(self.function(height), ())  # noqa: E731
        return jax.vmap(one)(jnp.ravel(as_floats(heights))).reshape(np.shape(heights))

    def log_size(self, heights: Any) -> Array:
        return jnp.log(self(heights))

    def intensity(self, start: Any, end: Any) -> Array:
        start, half = jnp.asarray(start)[..., None], jnp.asarray(end - start)[..., None] / 2
        return (half * _WEIGHTS / self(start + half * (_NODES + 1))).sum(axis=-1)


def as_curve(size: Any) -> PopulationCurve:
    """A curve, a number or a function of one height."""
    if isinstance(size, PopulationCurve):
        return size
    return SizeFunction(size) if callable(size) else ConstantSize(size)


def piece_at(change_times: Any, heights: Any) -> Array:
    """A height exactly at a change belongs to the younger piece."""
    method = "compare_all" if len(change_times) <= 64 else "scan_unrolled"
    return jnp.searchsorted(jnp.asarray(change_times), heights, method=method)


def checked_change_times(change_times: ArrayLike, num_pieces: int) -> Any:
    times = as_floats(change_times)
    if times.ndim == 0:
        times = times * np.linspace(0, 1, num_pieces)[1:]
    if times.shape != (num_pieces - 1,):
        raise ValueError(
            f"{num_pieces} values need {num_pieces - 1} change_times, found shape {times.shape}."
        )
    if is_concrete(times) and not ((np.diff(times, prepend=0.0) >= 0) & np.isfinite(times)).all():
        raise ValueError(
            "change_times are times before the present, and must increase from zero. For dates, "
            f"pass tips.present - dates, latest first. Found {times}."
        )
    return times


def _vector(name: str, value: Any) -> Any:
    if value.ndim != 1 or not len(value):
        raise ValueError(f"{name} must be a list of numbers, found shape {value.shape}.")
    return value

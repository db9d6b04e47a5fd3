"""What the draws say of each node of a summary tree, under the names that TreeAnnotator uses."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

#: The probability of every interval.
LEVEL = 0.95

_VALUES_AT_ONCE = 2_000_000
_NONE = np.array(None)

Annotations = dict[str, np.ndarray]


class Spread(NamedTuple):
    """The mean, the median, and the shortest interval that holds 95% of the values."""

    mean: Any
    median: Any
    lower: Any
    upper: Any

    @classmethod
    def of(cls, values: np.ndarray) -> Spread:
        """Along the last axis. NaN is no value."""
        values, counts = np.sort(values), (~np.isnan(values)).sum(axis=-1, keepdims=True)

        def at(places: np.ndarray) -> np.ndarray:
            return np.take_along_axis(values, places.clip(0, values.shape[-1] - 1), axis=-1)

        span = np.floor(LEVEL * counts + 0.5).astype(int) - 1
        starts = np.arange((counts - span).max())
        with np.errstate(invalid="ignore"):
            widths = at(starts + span) - values[..., : len(starts)]
            mean = np.nansum(values, axis=-1, keepdims=True) / counts
        start = np.where(starts + span < counts, widths, np.inf).argmin(axis=-1, keepdims=True)
        median = (at((counts - 1) // 2) + at(counts // 2)) / 2
        return cls(*(each[..., 0] for each in (mean, median, at(start), at(start + span))))

    def before(self, present: float) -> Spread:
        """These heights as dates."""
        return Spread(*(present - x for x in (self.mean, self.median, self.upper, self.lower)))

    def annotations(self, key: str) -> Annotations:
        intervals = list(zip(self.lower.tolist(), self.upper.tolist(), strict=True))
        columns = self.mean.tolist(), self.median.tolist(), intervals
        return {
            key + ending: np.where(np.isnan(self.mean), _NONE, np.fromiter(column, object))
            for ending, column in zip(("", "_median", "_95%_HPD"), columns, strict=True)
        }


class Matches(NamedTuple):
    """Shape (draws, nodes of the summary): the same node in each draw, or -1 if it has none."""

    nodes: np.ndarray

    def spread(self, by_node: np.ndarray) -> Spread:
        """Of numbers for each draw's nodes, or for its branches."""
        step = max(_VALUES_AT_ONCE // len(self.nodes), 1)
        parts = []
        for nodes in np.split(self.nodes, range(step, self.nodes.shape[1], step), axis=1):
            parts.append(Spread.of(_gathered(by_node, nodes, np.nan).T.astype(float, order="C")))
        return Spread(*map(np.concatenate, zip(*parts, strict=True)))

    def annotations(self, key: str, by_node: np.ndarray) -> Annotations:
        """Numbers get a spread, as does each part of a point. All else is a state."""
        if by_node.dtype == object:
            return self._of_objects(key, by_node)
        if by_node.ndim > 2:
            parts = enumerate(np.moveaxis(by_node, 2, 0), 1)
            return {
                k: x for i, part in parts for k, x in self.annotations(f"{key}{i}", part).items()
            }
        if by_node.dtype.kind == "f":
            return self.spread(by_node).annotations(key)
        return self._of_states(key, by_node.astype(object))

    def _of_objects(self, key: str, by_node: np.ndarray) -> Annotations:
        kinds = set(map(type, by_node.flat)) - {type(None)}
        if kinds <= {int, float}:
            return self.spread(by_node).annotations(key)
        if kinds == {tuple} and (points := _as_points(by_node)) is not None:
            return self.annotations(key, points)
        return self._of_states(key, by_node)

    def _of_states(self, key: str, by_node: np.ndarray) -> Annotations:
        found = np.full((4, self.nodes.shape[1]), None)
        for node, states in enumerate(_gathered(by_node, self.nodes, None).T):
            counts = Counter(states.tolist())
            del counts[None]
            if counts:
                seen, numbers = zip(*counts.most_common(), strict=True)
                shares = tuple(number / counts.total() for number in numbers)
                found[:, node] = np.fromiter((seen[0], shares[0], seen, shares), object)
        endings = "", ".prob", ".set", ".set.prob"
        return {key + ending: values for ending, values in zip(endings, found, strict=True)}


def _gathered(by_node: np.ndarray, nodes: np.ndarray, nothing: Any) -> np.ndarray:
    last = by_node.shape[1] - 1
    values = np.take_along_axis(by_node, np.minimum(nodes, last), axis=1)
    return np.where((nodes >= 0) & (nodes <= last), values, nothing)


def _as_points(by_node: np.ndarray) -> np.ndarray | None:
    """With a further axis, if all the tuples hold equally many numbers."""
    is_given = by_node != _NONE
    tuples = by_node[is_given].tolist()
    kinds = {type(part) for each in tuples for part in each}
    if len({*map(len, tuples)}) > 1 or not kinds <= {int, float}:
        return None
    points = np.full((*by_node.shape, len(tuples[0])), np.nan)
    points[is_given] = tuples
    return points

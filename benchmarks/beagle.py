"""BEAGLE through ctypes, for `likelihood.py`: double precision, SSE and one thread.

Two versions of the library cannot share a process, so each is driven through a `Worker`.
"""

import ctypes
import itertools
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_DOUBLE, _SSE, _ONE_THREAD, _CPU = 1 << 1, 1 << 11, 1 << 14, 1 << 15
_NONE = -1
_FLOATING_POINT_ERROR = -8

#: How many joins may pass between rescalings. Every scheme is safe when, as in BEAST and MrBayes,
#: an underflow makes the program fall back on computing scalers at every join.
SCALINGS = {
    "none": np.inf,  # No scalers until an underflow occurs.
    "sparse": 40,  # Computed afresh, at a few nodes only.
    "stored": 1,  # Computed once and then reused.
    "always": 1,
}
TIPS = ("states", "partials")


class Problem(NamedTuple):
    """Plain arrays. The tree is unrooted and binary, with the tips first and the root last."""

    parent: np.ndarray
    lengths: np.ndarray
    codes: np.ndarray  # (taxa, patterns)
    allowed: np.ndarray  # (codes, states)
    counts: np.ndarray  # (patterns,)
    rate_matrix: np.ndarray
    freqs: np.ndarray
    rates: np.ndarray  # of equally likely categories


def seconds_per_call(function: Callable[[], Any], duration: float) -> float:
    """The median over calls that last `duration` in all, after one to warm the caches."""
    function()
    ticks = [time.perf_counter()]
    while len(ticks) < 4 or ticks[-1] - ticks[0] < duration:
        function()
        ticks.append(time.perf_counter())
    return float(np.median(np.diff(ticks)))


def _ints(values: Any) -> Any:
    return np.ctypeslib.as_ctypes(np.array(values, np.intc).ravel())


def _doubles(values: Any) -> Any:
    return np.ctypeslib.as_ctypes(np.array(values, float).ravel())


def _joins(parent: np.ndarray) -> list[tuple[int, int, int]]:
    """(node, left, right), depth first from the root. An extra node makes the root binary."""
    children: list[list[int]] = [[] for _ in parent]
    for node, above in enumerate(parent[:-1].tolist()):
        children[above].append(node)
    children.append([len(parent) - 1, children[-1].pop(0)])
    joins, pending = [], [len(parent)]
    while pending:
        if below := children[node := pending.pop()]:
            joins.append((node, below[0], below[1]))
            pending += below
    return joins


class Instance:
    """One problem at one setting, with every argument of the timed calls built beforehand.

    Buffer i holds the partials below node i, and buffer i + nodes those above it. Each has the
    scale buffer of the same number.
    """

    def __init__(self, library: Any, problem: Problem, scaling: str, tips: str) -> None:
        self.library, self.problem = library, problem
        self.joins, self.num_nodes = _joins(problem.parent), len(problem.parent) + 1
        self.interval, self.unscaled = SCALINGS[scaling], np.zeros(2 * self.num_nodes)
        self.cumulative = _NONE if scaling == "none" else 2 * self.num_nodes
        self.log_likelihood = _doubles([0.0])
        self.gradient = _doubles(np.zeros_like(problem.lengths))
        self._create(tips)
        self._set_model()

        operations = [
            [node, self._scaler(node, left, right), _NONE, left, left, right, right]
            for node, left, right in reversed(self.joins)
        ]
        self.value_calls = self._value_calls(operations, self.cumulative)
        if scaling == "stored":
            self._run(self.value_calls)
            self.value_calls = self._value_calls([[a, c, b, *d] for a, b, c, *d in operations])
        if hasattr(library, "beagleCalculateEdgeDerivatives"):
            self.gradient_calls = self.value_calls + self._derivative_calls()

    def value(self) -> tuple[Any, ...]:
        self._run(self.value_calls)
        return (self.log_likelihood,)

    def value_and_gradient(self) -> tuple[Any, ...]:
        self._run(self.gradient_calls)
        return self.log_likelihood, self.gradient

    def close(self) -> None:
        self._do("FinalizeInstance")

    def _create(self, tips: str) -> None:
        codes, allowed = self.problem.codes, self.problem.allowed
        (num_taxa, num_patterns), num_states = codes.shape, allowed.shape[1]
        # A compact tip can hold a state or missing data, but no other ambiguity.
        compact = (codes.max(axis=1) <= num_states) & (tips == "states")
        num_compact, num_buffers = int(compact.sum()), 2 * self.num_nodes
        self.handle = self.library.beagleCreateInstance(
            *(num_taxa, num_buffers - num_compact, num_compact, num_states, num_patterns),
            *(1, self.num_nodes, len(self.problem.rates), num_buffers + 1, None, 0),
            ctypes.c_long(_ONE_THREAD),
            ctypes.c_long(_CPU | _DOUBLE | _SSE),
            ctypes.create_string_buffer(64),
        )
        if self.handle < 0:
            raise RuntimeError(f"BEAGLE has no SSE implementation: error {self.handle}.")
        for tip, row in enumerate(codes):
            if compact[tip]:
                self._do("SetTipStates", tip, _ints(row))
            else:
                self._do("SetTipPartials", tip, _doubles(allowed[row]))
        self._do("SetPatternWeights", _doubles(self.problem.counts))

    def _set_model(self) -> None:
        rates, root = self.problem.rates, np.sqrt(self.problem.freqs)
        values, vectors = np.linalg.eigh(root[:, None] * self.problem.rate_matrix / root)
        eigensystem = vectors / root[:, None], vectors.T * root, values
        self._do("SetEigenDecomposition", 0, *map(_doubles, eigensystem))
        self._do("SetStateFrequencies", 0, _doubles(self.problem.freqs))
        self._do("SetCategoryRates", _doubles(rates))
        self._do("SetCategoryWeights", 0, _doubles(np.full(len(rates), 1 / len(rates))))

    def _scaler(self, buffer: int, *inputs: int) -> int:
        unscaled = 1 + self.unscaled[list(inputs)].sum()
        self.unscaled[buffer] = unscaled if unscaled < self.interval else 0
        return _NONE if self.unscaled[buffer] else buffer

    def _value_calls(self, operations: list[list[int]], accumulate: int = _NONE) -> list[Any]:
        root, zero = self.num_nodes - 1, _ints([0])
        lengths = _doubles([*self.problem.lengths, 0.0])
        at_root = _ints([root]), zero, zero, _ints([self.cumulative]), 1, self.log_likelihood
        return [
            *([] if accumulate == _NONE else [self._call("ResetScaleFactors", accumulate)]),
            self._call(
                "UpdateTransitionMatrices", 0, _ints(range(root)), None, None, lengths, root
            ),
            self._call("UpdatePartials", _ints(operations), len(operations), accumulate),
            self._call("CalculateRootLogLikelihoods", *at_root),
        ]

    def _derivative_calls(self) -> list[Any]:
        root, above, problem = self.num_nodes - 1, self.num_nodes, self.problem
        # The root has no branch, which leaves its matrix buffer free.
        slopes = problem.rates[:, None, None] * problem.rate_matrix
        self._do("SetDifferentialMatrix", root, _doubles(slopes))
        at_root = np.tile(problem.freqs, len(problem.rates) * len(problem.counts))
        self._do("SetPartials", above + root, _doubles(at_root))
        operations = []
        for node, left, right in self.joins:
            for child, other in (left, right), (right, left):
                scaler = self._scaler(above + child, above + node, other)
                operations.append([above + child, scaler, _NONE, above + node, child, other, other])
        branches = np.arange(len(problem.lengths))
        buffers = map(_ints, (branches, above + branches, np.full_like(branches, root), [0]))
        results = None, self.gradient, None
        return [
            self._call("UpdatePrePartials", _ints(operations), len(operations), _NONE),
            self._call("CalculateEdgeDerivatives", *buffers, len(branches), *results),
        ]

    def _call(self, name: str, *args: Any) -> tuple[Any, tuple[Any, ...]]:
        return getattr(self.library, f"beagle{name}"), (self.handle, *args)

    def _do(self, name: str, *args: Any) -> None:
        self._run([self._call(name, *args)])

    def _run(self, calls: list[Any]) -> None:
        for function, args in calls:
            # An underflow shows in the result, which the caller compares with ours.
            if (code := function(*args)) and code != _FLOATING_POINT_ERROR:
                raise RuntimeError(f"{function.__name__} returned {code}.")


class _Session:
    """What a `Worker` can be asked."""

    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        self.instance: Instance | None = None

    def version(self) -> str:
        self.library.beagleGetVersion.restype = ctypes.c_char_p
        return self.library.beagleGetVersion().decode()

    def load(self, problem: tuple[Any, ...], scaling: str, tips: str) -> None:
        if self.instance:
            self.instance.close()
        self.instance = Instance(self.library, Problem(*problem), scaling, tips)

    def result(self, method: str) -> np.ndarray:
        return np.hstack(getattr(self.instance, method)())

    def time(self, method: str, duration: float) -> float:
        return seconds_per_call(getattr(self.instance, method), duration)


class Worker:
    """One BEAGLE library in a process of its own, which inherits this one's core."""

    def __init__(self, library: Path) -> None:
        # BEAGLE loads its plugins by name.
        folders = filter(None, [str(library.parent), os.environ.get("LD_LIBRARY_PATH")])
        self.process = subprocess.Popen(
            [sys.executable, __file__, library],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(folders)},
        )

    def ask(self, name: str, *args: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        pickle.dump((name, args), self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def load_fastest(
        self, problem: Problem, method: str, is_right: Callable[[np.ndarray], bool], duration: float
    ) -> str:
        """Try every setting, keep the fastest of those that give the right result, and name it."""
        seconds = {}
        for setting in itertools.product(SCALINGS, TIPS):
            self.ask("load", tuple(problem), *setting)
            if is_right(self.ask("result", method)):
                seconds[setting] = min(self.ask("time", method, duration / 3) for _ in range(3))
        if not seconds:
            raise SystemExit(f"BEAGLE's {method} differs from ours at every setting.")
        best = min(seconds, key=seconds.__getitem__)
        self.ask("load", tuple(problem), *best)
        return ", ".join(best)

    def close(self) -> None:
        self.process.communicate()


def _serve(path: str) -> None:
    session = _Session(path)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        name, args = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(session, name)(*args), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])

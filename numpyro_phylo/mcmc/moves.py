"""The moves that users choose among. Those that are compiled are in `tour`, which loads Numba."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jax import Array

from numpyro_phylo.subsplits.dag import SubsplitDAG
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree

_ANY_DISTANCE = 2**31
_LENGTH_RATE, _HEIGHT_RATE = 0.5, 1.0
_UNROOTED_ONLY = "A move can be given a dag only if that and the tree are both unrooted."


class Step(NamedTuple):
    """Something to attempt at each step of the tour."""

    name: str
    settings: Any  # A compiled move, as `tour.walk` describes.
    rate: float | None  # Attempts at a step, on average. None leaves that to warm-up.


class Move:
    #: Whether it can get from any topology to any other.
    reaches_all = True

    def steps(self) -> list[Step]:
        return []

    def dated_steps(self) -> list[Step]:
        return self.steps()


@dataclass(frozen=True)
class Walker(Move):
    """Update each branch that the tour crosses.

    :param interchange: at an inner branch, choose among the three nearest-neighbour interchanges.
        On a dated tree, try a narrow exchange.
    :param lengths: update the branch's length, and now and then scale the whole tree. On a dated
        tree, update the height of the node below it.
    """

    interchange: bool = True
    lengths: bool = True

    @property
    def reaches_all(self) -> bool:  # type: ignore[override]
        return self.interchange

    def steps(self) -> list[Step]:
        from numpyro_phylo.mcmc.tour.interchange import Interchange
        from numpyro_phylo.mcmc.tour.length import LengthStep
        from numpyro_phylo.mcmc.tour.stretch import Stretch

        steps = [Step("length", LengthStep(), _LENGTH_RATE), Step("stretch", Stretch(), 1.0)]
        return steps * bool(self.lengths) + [Step("interchange", Interchange(), None)] * bool(
            self.interchange
        )

    def dated_steps(self) -> list[Step]:
        from numpyro_phylo.mcmc.tour.exchange import NarrowExchange
        from numpyro_phylo.mcmc.tour.height import HeightStep

        heights = [Step("height", HeightStep(), _HEIGHT_RATE)] * bool(self.lengths)
        return heights + [Step("exchange", NarrowExchange(), None)] * bool(self.interchange)


@dataclass(frozen=True)
class _RatedMove(Move):
    rate: float | None = None

    def __post_init__(self) -> None:
        if self.rate is not None and not 0 < self.rate <= 100:
            raise ValueError(f"A move's rate must be above 0 and at most 100, found {self.rate}.")


@dataclass(frozen=True)
class _GuidedMove(_RatedMove):
    """It draws on the trees that warm-up has seen."""

    dag: SubsplitDAG | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.dag, SubsplitDAG | None):
            raise TypeError(f"dag must be a SubsplitDAG, as from search_dag, found {self.dag!r}.")
        if self.dag is not None and self.dag.rooted:
            raise ValueError(_UNROOTED_ONLY)

    def dated_steps(self) -> list[Step]:
        if self.dag is not None:
            raise ValueError(_UNROOTED_ONLY)
        return self.steps()


@dataclass(frozen=True)
class Jump(_GuidedMove):
    """Rebuild a region of the tree, lengths too, from the subsplit DAG that warm-up learns.

    :param rate: attempts at each step of the tour. By default warm-up sets it.
    :param dag: one whose trees warm-up should learn too, as from `search_dag`.
    """

    reaches_all = False

    def steps(self) -> list[Step]:
        from numpyro_phylo.mcmc.tour.jump import StickyJump

        return [Step("jump", StickyJump(), self.rate)]


@dataclass(frozen=True)
class Regraft(_RatedMove):
    """Prune a subtree, and choose among nearby branches by the posterior with it on each.

    :param rate: attempts at each step of the tour. By default warm-up sets it.
    :param radius: the branches are those within so many nodes of a centre, which is drawn within
        the same distance of the subtree. None sets no limit.
    """

    radius: int | None = 6

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.radius is not None and not (self.radius >= 1 and self.radius % 1 == 0):
            raise ValueError(f"A radius must be a whole number from 1 up, found {self.radius}.")

    @property
    def _radius(self) -> int:
        return int(min(self.radius or _ANY_DISTANCE, _ANY_DISTANCE))

    def steps(self) -> list[Step]:
        from numpyro_phylo.mcmc.tour.regraft import GibbsRegraft

        return [Step("regraft", GibbsRegraft(self._radius), self.rate)]


@dataclass(frozen=True)
class GuidedRegraft(Regraft, _GuidedMove):
    """Like `Regraft`, but propose one branch, by how often warm-up saw the splits that it gives.

    :param dag: as for `Jump`.
    """

    def steps(self) -> list[Step]:
        from numpyro_phylo.mcmc.tour.guided_regraft import CladeGuidedRegraft

        return [Step("guided regraft", CladeGuidedRegraft(self._radius), self.rate)]


@dataclass(frozen=True)
class Leap(_RatedMove):
    """On a dated tree, slide a subtree a random distance up, over and down the rest.

    :param rate: attempts at each step of the tour. By default warm-up sets it.
    """

    def steps(self) -> list[Step]:
        raise ValueError("Leap needs a dated tree. On an unrooted one, use Regraft.")

    def dated_steps(self) -> list[Step]:
        from numpyro_phylo.mcmc.tour.leap import SubtreeLeap

        return [Step("leap", SubtreeLeap(), self.rate)]


@dataclass(frozen=True)
class CustomMove(Move):
    """A Metropolis-Hastings move in plain JAX, accepted or rejected by the whole model.

    Without `Walker` or `Regraft` beside it, it must itself reach every topology.

    :param propose: a function ``(rng_key, tree) -> (new_tree, log_ratio)``. The ratio is the
        density of proposing the way back over that of the way there, Jacobian included.
    :param repeats: how many times an iteration tries it.
    """

    propose: Callable[[Array, Tree], tuple[Tree, Any]]
    repeats: int = 1

    def __post_init__(self) -> None:
        if not callable(self.propose):
            raise TypeError(f"propose must be a function of (rng_key, tree), found {self.propose}.")
        _check_count("repeats", self.repeats)

    @property
    def name(self) -> str:
        return getattr(self.propose, "__name__", "custom")


@dataclass(frozen=True)
class PathHMC(Move):
    """Probabilistic path HMC: follow the gradient, and change topology where a length is zero.

    :param num_steps: a path has from one to so many leapfrog steps.
    :param step_size: in units of branch length. By default warm-up sets it.
    :param smoothing: lengths under so many step sizes are smoothed. Zero gives the plain method.
    :param repeats: how many paths an iteration takes.
    """

    num_steps: int = 100
    step_size: float | None = None
    smoothing: float = 2.0
    repeats: int = 1

    name = "path"

    def __post_init__(self) -> None:
        _check_count("num_steps", self.num_steps)
        _check_count("repeats", self.repeats)
        if self.step_size is not None and not 0 < self.step_size < math.inf:
            raise ValueError(f"step_size must be positive, found {self.step_size}.")
        if not 0 <= self.smoothing < math.inf:
            raise ValueError(f"smoothing must be zero or more, found {self.smoothing}.")

    def dated_steps(self) -> list[Step]:
        raise ValueError("PathHMC needs an unrooted tree. On a dated one, use the default moves.")


def _check_count(name: str, value: Any) -> None:
    if not (isinstance(value, int) and value >= 1):
        raise ValueError(f"{name} must be a whole number from 1 up, found {value}.")


class MoveSet:
    """A checked list of moves for one kind of tree. None gives the default.

    :param may_hold: whether the user has given a start whose topology a walker may keep.
    """

    def __init__(self, moves: Any, may_hold: bool, is_dated: bool = False) -> None:
        self._may_hold, self._is_dated = may_hold, is_dated
        if moves is None:
            moves = Walker(), Regraft(), Jump()
        if not isinstance(moves, list | tuple) or not all(isinstance(m, Move) for m in moves):
            raise TypeError(f"moves must be a list such as [Walker(), Regraft()], found {moves}.")
        holds = may_hold and list(moves) == [Walker(interchange=False)]
        if not (holds or any(move.reaches_all for move in moves)):
            raise ValueError(
                "None of these moves changes the topology freely. Jump only goes where warm-up has "
                "been, so add Walker() or Regraft(). To hold the topology, use FixedTopology."
            )
        self._moves = tuple(moves)
        #: Those in plain JAX.
        self.custom = [move for move in moves if isinstance(move, CustomMove | PathHMC)]
        self.is_compiled = len(self.custom) < len(moves)
        guided = [move for move in moves if isinstance(move, _GuidedMove)]
        self.is_guided = bool(guided)
        self.dags = [*dict.fromkeys(move.dag for move in guided if move.dag is not None)]
        self.has_paths = any(isinstance(move, PathHMC) for move in moves)
        self.needs_paths = {type(move) for move in moves if move.reaches_all} == {PathHMC}
        self.moves_lengths = any(isinstance(move, Walker) and move.lengths for move in moves)

    def on(self, tree: Tree) -> MoveSet:
        is_dated = isinstance(tree, TimeTree)
        return MoveSet(self._moves, self._may_hold and is_dated, is_dated)

    @property
    def steps(self) -> list[Step]:
        lists = (move.dated_steps() if self._is_dated else move.steps() for move in self._moves)
        return [step for steps in lists for step in steps]

    @property
    def names(self) -> list[str]:
        """In the order of a `Tally`."""
        return [step.name for step in self.steps] + [move.name for move in self.custom]

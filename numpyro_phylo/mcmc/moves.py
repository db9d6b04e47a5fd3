"""The moves that users choose among. Those that are compiled are in `tour`, which loads Numba."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from jax import Array

from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree

_ANY_DISTANCE = 2**31
_LENGTH_RATE, _HEIGHT_RATE = 0.5, 1.0


class Step(NamedTuple):
    """Something to attempt at each step of the tour."""

    name: str
    settings: Any  # A compiled move, as `tour.walk` describes.
    rate: float | None  # Attempts at a step, on average. None leaves that to warm-up.


class Move:
    #: Whether it can get from any topology to any other.
    reaches_all = True
    #: Whether it draws on the trees that warm-up has seen.
    is_guided = False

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
class Jump(_RatedMove):
    """Rebuild a region of the tree, lengths too, from the subsplit DAG that warm-up learns.

    :param rate: attempts at each step of the tour. By default warm-up sets it.
    """

    reaches_all = False
    is_guided = True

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
class GuidedRegraft(Regraft):
    """Like `Regraft`, but propose one branch, by how often warm-up saw the splits that it gives."""

    is_guided = True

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
        if not (isinstance(self.repeats, int) and self.repeats >= 1):
            raise ValueError(f"repeats must be a whole number from 1 up, found {self.repeats}.")

    @property
    def name(self) -> str:
        return getattr(self.propose, "__name__", "custom")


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
        self.custom = [move for move in moves if isinstance(move, CustomMove)]
        self.is_compiled = len(self.custom) < len(moves)
        self.is_guided = any(move.is_guided for move in moves)
        self.moves_lengths = any(isinstance(move, Walker) and move.lengths for move in moves)

    def on(self, tree: Tree) -> "MoveSet":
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

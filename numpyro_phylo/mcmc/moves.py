"""The moves that users choose among."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class MoveMix(NamedTuple):
    """What happens at each step of a tour."""

    interchange: bool = False
    lengths: bool = False
    regraft_rate: float = 0.0


@dataclass(frozen=True)
class Walker:
    """Tour the tree, and update each branch on the way.

    :param interchange: at an inner branch, choose among the three nearest-neighbour interchanges.
    :param lengths: take Metropolis steps on the branch's length.
    """

    interchange: bool = True
    lengths: bool = True

    def add_to(self, mix: MoveMix, num_taxa: int) -> MoveMix:
        return mix._replace(
            interchange=mix.interchange or bool(self.interchange),
            lengths=mix.lengths or bool(self.lengths),
        )


@dataclass(frozen=True)
class Regraft:
    """Prune a subtree, and choose among all the branches that it could join.

    :param rate: the share of the tour's steps that do so. One regraft costs as much as a sweep of
        the tree, so the default falls as 1.5 / taxa.
    """

    rate: float | None = None

    def __post_init__(self) -> None:
        if self.rate is not None and not 0 < self.rate <= 1:
            raise ValueError(f"A regraft rate must be above 0 and at most 1, found {self.rate}.")

    def add_to(self, mix: MoveMix, num_taxa: int) -> MoveMix:
        return mix._replace(regraft_rate=float(self.rate or 1.5 / num_taxa))


Move = Walker | Regraft


def mix_of(moves: Sequence[Move], num_taxa: int) -> MoveMix:
    mix = MoveMix()
    for move in moves:
        mix = move.add_to(mix, num_taxa)
    return mix

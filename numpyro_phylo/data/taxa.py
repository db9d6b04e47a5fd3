"""Checking and matching taxon names."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from numpyro_phylo.data.errors import InputError

_MAX_NAMES_SHOWN = 5


def checked_taxa(names: Iterable[str], source: str) -> tuple[str, ...]:
    """The names as a tuple, if they are distinct, non-empty strings."""
    if isinstance(names, str):
        raise InputError(f"{source}: expected a list of taxon names, found the string {names!r}.")
    taxa = tuple(names)
    for position, name in enumerate(taxa, start=1):
        if not isinstance(name, str) or not name:
            raise InputError(f"{source}: taxon {position} needs a name, found {name!r}.")
    repeated = [name for name, count in Counter(taxa).items() if count > 1]
    if repeated:
        raise InputError(
            f"{source}: duplicate taxon name {describe_names(repeated)}. Give each its own name."
        )
    return tuple(map(str, taxa))


def find_taxa(names: Iterable[str], taxa: Sequence[str], source: str) -> np.ndarray:
    """The position in `taxa` of each name."""
    names = [names] if isinstance(names, str) else list(names)
    position = {name: index for index, name in enumerate(taxa)}
    unknown = [name for name in names if name not in position]
    if unknown:
        raise InputError(f"{source} has no taxon {describe_names(unknown, near=taxa)}.")
    return np.array([position[name] for name in names], dtype=np.int32)


def match_taxa(
    wanted: Sequence[str], wanted_source: str, given: Sequence[str], given_source: str
) -> np.ndarray:
    """The position in `given` of each wanted name. Both must hold the same names."""
    only_wanted = sorted(set(wanted) - set(given))
    only_given = sorted(set(given) - set(wanted))
    if only_wanted or only_given:
        sides = [(wanted_source, only_wanted, only_given), (given_source, only_given, only_wanted)]
        found = [
            f"Only in {source}: {describe_names(names, near=others)}."
            for source, names, others in sides
            if names
        ]
        raise InputError(
            f"The taxa of {wanted_source} and {given_source} differ. {' '.join(found)} "
            "Names must match exactly."
        )
    return find_taxa(wanted, given, given_source)


def describe_names(names: Sequence[str], near: Sequence[str] = ()) -> str:
    """The first few names for a message, each with its closest match among `near`."""
    by_spelling = {_loose(name): name for name in near}
    shown = []
    for name in names[:_MAX_NAMES_SHOWN]:
        close = difflib.get_close_matches(_loose(name), by_spelling, n=1)
        shown.append(f"{name!r} (near match: {by_spelling[close[0]]!r})" if close else repr(name))
    hidden = len(names) - len(shown)
    return ", ".join(shown) + (f" and {hidden} more" if hidden else "")


def _loose(name: str) -> str:
    return str(name).casefold().replace("_", " ")

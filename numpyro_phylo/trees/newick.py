"""Writing Newick text."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.trees.clades import walk_down

# Other programs read a bare underscore as a space, and most punctuation as the end of a name.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9.]+")
_SUPPORT_VALUES = re.compile(r"[0-9./eE+-]+")
_PLAIN_KEY = re.compile(r"[\w!][\w%()+.!-]*")
_COLOUR = re.compile(r"#-?\w+")
# Brackets would end the comment, even inside quotes.
_NEEDS_ESCAPE = re.compile(r'[\[\]{}"\\\x00-\x1f]')


def format_newick(
    parent: np.ndarray,
    branch_lengths: np.ndarray,
    taxa: Sequence[str],
    annotations: Mapping[str, np.ndarray],
) -> str:
    """One tree as text. Its nodes may be numbered in any order, with the tips first."""
    parents, lengths = parent.tolist(), branch_lengths.tolist()
    if len(parents) == 2:
        # Newick has no tree of one branch, so hang both tips from a root that lies at the second.
        parents = [2, 2, -1]
        lengths.append(math.nan if math.isnan(lengths[0]) else 0.0)
    texts = [quote_name(name) for name in taxa] + [""] * (len(parents) - len(taxa))
    _add_annotations(texts, annotations, len(taxa))
    for node, length in enumerate(lengths):
        if not math.isnan(length):
            texts[node] += f":{length!r}"

    children = _ordered_children(parents, len(taxa))
    pieces: list[str] = []
    pending: list[int | str] = [";", len(parents) - 1]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            pieces.append(item)
        elif item < len(taxa):
            pieces.append(texts[item])
        else:
            pending.append(")" + texts[item])
            for child in reversed(children[item]):
                pending += child, ","
            pending[-1] = "("
    return "".join(pieces)


@lru_cache(maxsize=4096)
def quote_name(name: str) -> str:
    """A name as Newick and NEXUS spell it."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    if "\n" in name or "\r" in name:
        raise InputError(f"The name {name!r} cannot be written. Remove its line break.")
    return "'" + name.replace("'", "''") + "'"


def _ordered_children(parents: list[int], num_taxa: int) -> list[list[int]]:
    """Children by their first tip, unless that could renumber inner nodes when they are read."""
    children, downwards = walk_down(parents)
    tips = sorted(node for node in downwards if not children[node])
    if tips != list(range(num_taxa)):
        raise ValueError(f"The parent array is not a tree on {num_taxa} taxa.")

    first_tip = list(range(len(parents)))
    for node in reversed(downwards):
        if below := children[node]:
            if len(below) > 1 and below[-2] < num_taxa:
                below.sort(key=first_tip.__getitem__)
            first_tip[node] = min(map(first_tip.__getitem__, below))
    return children


def _add_annotations(
    texts: list[str], annotations: Mapping[str, np.ndarray], num_taxa: int
) -> None:
    notes: dict[int, dict[str, Any]] = {}
    for key, values in annotations.items():
        for node, value in enumerate(np.asarray(values).tolist()):
            if value is None:
                continue
            if key == "label" and node >= num_taxa and value != "":
                label = str(value)
                texts[node] = label if _SUPPORT_VALUES.fullmatch(label) else quote_name(label)
            else:
                notes.setdefault(node, {})[key] = value
    for node, values_by_key in notes.items():
        texts[node] += format_comment(values_by_key)


def format_comment(notes: Mapping[str, Any]) -> str:
    """A node's annotations as "[&key=value,...]", or nothing if it has none."""
    keys = (key if _PLAIN_KEY.fullmatch(key) else _quote_text(key) for key in notes)
    fields = ",".join(map("{}={}".format, keys, map(_format_value, notes.values()), strict=True))
    return fields and f"[&{fields}]"


def _format_value(value: Any) -> str:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return repr(value).replace("nan", "NaN").replace("inf", "Infinity")
    if isinstance(value, tuple | list):
        return "{" + ",".join(map(_format_value, value)) + "}"
    text = str(value)
    return text if _COLOUR.fullmatch(text) else _quote_text(text)


def _quote_text(text: str) -> str:
    return '"' + _NEEDS_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + '"'

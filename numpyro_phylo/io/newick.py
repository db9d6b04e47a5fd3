"""Parsing the text of one Newick tree, with array operations in place of recursion.

The text is cut at every bracket and comma. A piece that does not end at an opening bracket
describes a node, and that node's parent is the next one written at a smaller depth.
"""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import checked_taxa
from numpyro_phylo.io.annotations import parse_comment
from numpyro_phylo.io.syntax import QUOTED_OR_COMMENT, unquote
from numpyro_phylo.trees.tree import Tree

MAX_NODES = 10_000_000
MAX_ANNOTATION_KEYS = 1_000

# Stand-ins for quoted names and comments, whose own brackets and commas mean nothing.
_QUOTE, _COMMENT = "\0", "\1"
_OPEN, _CLOSE, _COMMA = b"(),"
_CUT_LENGTH = re.compile(r":-?(?:[\d.]+[eE][-+]?)?\s*$")
_DECIMAL_COMMA = re.compile(r":\s*-?\d+,\d+(?:[eE][-+]?\d+)?(?=\s*[,)])")


def parse_tree(text: str, source: str, translate: Callable[[list[str]], list[str]] = list) -> Tree:
    """The tree in `text`, which has no final semicolon. Its taxa are in code-point order.

    :param translate: gives the taxa that the tips' labels stand for.
    """
    bare, quoted, comments = _mask(text, source)
    if bare.count(",") + bare.count("(") >= MAX_NODES:
        raise InputError(f"{source}: a tree is limited to {MAX_NODES:,} nodes. Prune this one.")
    characters = np.frombuffer(f"{bare},".encode("ascii", "replace"), np.uint8)
    cuts = np.flatnonzero((characters == _OPEN) | (characters == _CLOSE) | (characters == _COMMA))
    bare = bare.replace(_COMMENT, "")
    pieces = bare.replace("(", ",").replace(")", ",").split(",")
    _check_brackets(characters[cuts], pieces, source)
    is_node, is_tip, above, owner = link_pieces(characters[cuts])

    fields = [pieces[piece].partition(":") for piece in np.flatnonzero(is_node).tolist()]
    labels = _labels([field[0].strip() for field in fields], quoted, source)
    lengths = _lengths(fields, labels, bare, source)

    tips, inner = np.flatnonzero(is_tip).tolist(), np.flatnonzero(~is_tip).tolist()
    names = translate([labels[tip] for tip in tips])
    if len(set(names)) < len(names) or "" in names:
        checked_taxa(names, source)
    if len(names) < 2:
        raise InputError(f"{source}: a tree needs at least two taxa, found only {names[0][:40]!r}.")
    order = sorted(range(len(names)), key=names.__getitem__)
    written = np.array([tips[tip] for tip in order] + inner)
    number = np.empty(len(written), dtype=np.int32)
    number[written] = np.arange(len(written))
    parent = number[above[written]]
    parent[-1] = -1

    notes = [(node, "label", labels[node]) for node in inner if labels[node]]
    if comments:
        owners = owner[np.searchsorted(cuts, np.flatnonzero(characters == ord(_COMMENT)))]
        for node, comment in zip(owners.tolist(), comments, strict=True):
            for key, value in parse_comment(comment):
                notes.append((node, key, value))
    annotations = _annotations(notes, written, source)
    return Tree(parent, lengths[written[:-1]], [names[i] for i in order], annotations, source)


def is_cut_short(text: str) -> bool:
    """Whether text at the end of a file stops before its tree does."""
    bare = QUOTED_OR_COMMENT.sub("", text)
    is_open = "[" in bare or not 0 < bare.count("(") <= bare.count(")")
    return is_open or bool(_CUT_LENGTH.search(bare[-50:]))


def _mask(text: str, source: str) -> tuple[str, list[str], list[str]]:
    """The text with stand-ins, and the quoted names and comments that they stand for."""
    has_specials = "[" in text or "'" in text or '"' in text
    parts = QUOTED_OR_COMMENT.split(text) if has_specials else [text]
    plain = "".join(parts[::2])
    for stray in ("[", "]", _QUOTE, _COMMENT):
        if stray in plain:
            raise InputError(f"{source}: found a stray {stray!r}. Remove it or quote the name.")
    specials = parts[1::2]
    parts[1::2] = [_COMMENT if special[0] == "[" else _QUOTE for special in specials]
    quoted = [unquote(special) for special in specials if special[0] != "["]
    return "".join(parts), quoted, [special for special in specials if special[0] == "["]


def _depths(ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each piece, the brackets around it, and whether it follows a closing one."""
    step = (ends == _OPEN).astype(np.int64) - (ends == _CLOSE)
    return np.cumsum(step) - step, np.concatenate([[False], step[:-1] < 0])


def _check_brackets(ends: np.ndarray, pieces: list[str], source: str) -> None:
    opens, closes, (depth, follows_close) = ends == _OPEN, ends == _CLOSE, _depths(ends)
    before_opens = [pieces[piece] for piece in np.flatnonzero(opens).tolist()]
    if "".join(before_opens).strip() or (opens & follows_close).any():
        stray = next((piece.strip() for piece in before_opens if piece.strip()), ")")
        raise InputError(
            f"{source}: found '(' straight after {_shown(stray)}. Put a comma between clades, a "
            "semicolon after each tree, and quotes around a name with brackets."
        )
    if depth[-1] or not depth[1:-1].all():
        raise InputError(
            f"{source}: one pair of brackets must enclose the whole tree, but they do not balance "
            f"that way ({opens.sum()} opening, {closes.sum()} closing). Add the missing bracket."
        )


def link_pieces(ends: np.ndarray) -> tuple[np.ndarray, ...]:
    """The shape of trees, from the delimiter that ends each piece. Nodes count in written order.

    :return: whether each piece is a node; whether each node is a tip; each node's parent; and the
        node that each piece belongs to.
    """
    is_node, (depth, follows_close) = ends != _OPEN, _depths(ends)
    # In order of depth, the piece of a node comes next after those that open it.
    order = np.argsort(depth.astype(np.min_scalar_type(depth.max())), kind="stable")
    numbers, is_sorted_node = np.cumsum(is_node) - 1, is_node[order]
    by_depth = numbers[order[is_sorted_node]]
    owner = np.empty_like(order)
    owner[order] = by_depth[np.cumsum(is_sorted_node) - is_sorted_node]
    # A node's parent follows its last sibling, which ends at a closing bracket.
    is_last = np.append(follows_close[is_node][1:], False)[by_depth]
    above = np.empty_like(by_depth)
    above[by_depth] = np.append(by_depth[is_last], -1)[np.cumsum(is_last) - is_last] + 1
    return is_node, ~follows_close[is_node], above, owner


def _labels(labels: list[str], quoted: list[str], source: str) -> list[str]:
    joined = "".join(labels)
    if "\n" in joined or labels.count(_QUOTE) != joined.count(_QUOTE):
        label = next(x for x in labels if "\n" in x or (_QUOTE in x and x != _QUOTE))
        raise InputError(
            f"{source}: {_shown(label)} is more than one name. Add the missing comma, or put the "
            "whole name in quotes on one line, with any quote inside it doubled."
        )
    names = iter(quoted)
    return [next(names) if label == _QUOTE else label for label in labels] if quoted else labels


def _lengths(
    fields: list[tuple[str, str, str]], labels: list[str], bare: str, source: str
) -> np.ndarray:
    texts = [field[2] for field in fields]
    texts[-1] = texts[-1] or "0"  # The root needs no length.
    with suppress(ValueError):
        lengths = np.array(list(map(float, texts)))
        if np.isfinite(lengths).all() and "_" not in "".join(texts):
            return lengths

    lengths = np.array(list(map(_number, texts)))
    for (_, colon, text), label, length in zip(fields, labels, lengths, strict=True):
        if colon and not math.isfinite(length) and text.strip().lower() not in ("", "nan"):
            owner = repr(label) if label else "a clade"
            raise InputError(
                f"{source}: the branch length {_shown(text)} of {owner} is not a finite number. "
                "Correct it, or quote a name that holds a colon."
            )
    if comma := _DECIMAL_COMMA.search(bare):
        raise InputError(
            f"{source}: {comma[0]!r} looks like a branch length with a decimal comma. Write every "
            "length with a decimal point."
        )
    return lengths


def _number(text: str) -> float:
    try:
        return math.nan if "_" in text else float(text)
    except ValueError:
        return math.nan


def _annotations(
    notes: Iterable[tuple[int, str, Any]], written: np.ndarray, source: str
) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for node, key, value in notes:
        if key not in columns:
            if len(columns) == MAX_ANNOTATION_KEYS:
                raise InputError(
                    f"{source}: a tree is limited to {MAX_ANNOTATION_KEYS:,} annotation keys. "
                    "Remove some."
                )
            columns[key] = np.full(len(written), None)
        columns[key][node] = value
    return {key: values[written] for key, values in columns.items()}


def _shown(text: str) -> str:
    return repr(text.replace(_QUOTE, "'...'")[:60])

"""Parsing many trees of a log at once, if they hold nothing but numbers.

Such trees have numbered tips, lengths, and comments such as [&rate=0.1]. One call converts all
their numbers, and the sign before each says what it is. Any other text is left to `parse_tree`.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from numpyro_phylo.io.annotations import mrbayes_key, parse_comment
from numpyro_phylo.io.newick import link_pieces
from numpyro_phylo.io.syntax import COMMENT
from numpyro_phylo.trees.tree import Tree

_OPEN, _CLOSE, _COMMA, _END, _COLON, _BRACKET = b"(),;:]"
# Each key, with what comes between it and its value, is replaced by one of these.
_KEYS = bytes(range(128, 160))
_SIGNS, _DIGITS = b"(),;:]" + _KEYS, b"0123456789.eE+-"
_KEY = re.compile(rb"(?:\[&|,)(?!label=)([A-Za-z][\w.]*)=|\[&B ([\w{},]+) ")
_HEAD = re.compile(rf"(?:\s++|{COMMENT})*+")
_AS_SPACES = bytes(ord(" ") if byte in _SIGNS else byte for byte in range(256))
_LARGEST_LABEL = 10**7

# What may follow a sign that has no number after it, and one that has.
_NEXT = {
    b"(,": (b"(", b":" + _KEYS),
    b";": (b"(", b""),
    b")": (b":;" + _KEYS, b""),
    b":": (_KEYS, b",);" + _KEYS),
    _KEYS: (b"", b"]" + _KEYS),
    b"]": (b":,);" + _KEYS, b",);"),
}
_MAY_FOLLOW = np.zeros((256, 2, 256), bool)
for _before, _both in _NEXT.items():
    for _has_number, _after in enumerate(_both):
        _MAY_FOLLOW[np.ix_(list(_before), [_has_number], list(_after))] = True


class _Irregular(Exception):
    pass


def _require(condition: Any) -> None:
    if not condition:
        raise _Irregular


def parse_numbered(texts: Sequence[str], table: Mapping[str, str], source: str) -> Tree | None:
    """What `parse_tree` would give for each text, as a batch. None if any is not so simple."""
    starts = [head.end() for head in map(_HEAD.match, texts) if head]
    body = ";".join(text[start:] for text, start in zip(texts, starts, strict=True)) + ";"
    try:
        _require(body.isascii() and body[0] == "(")
        trees = _parse(body.encode(), len(texts), table, source)
    except _Irregular:
        return None
    for row, (text, start) in enumerate(zip(texts, starts, strict=True)):
        comments = re.findall(COMMENT, text[:start])
        for key, value in dict(x for each in comments for x in parse_comment(each)).items():
            if key not in trees.annotations:
                trees.annotations[key] = np.full(trees.parent.shape, None)
            if trees.annotations[key][row, -1] is None:
                trees.annotations[key][row, -1] = value
    return trees


def _parse(text: bytes, num_trees: int, table: Mapping[str, str], source: str) -> Tree:
    in_first_tree = _KEY.finditer(text, 0, text.index(b";"))
    keys = {x[0]: mrbayes_key((x[1] or x[2]).decode()) for x in in_first_tree}
    _require(len(set(keys.values())) == len(keys) <= len(_KEYS))
    for spelling, code in zip(keys, _KEYS, strict=False):
        text = text.replace(spelling, bytes([code]))
    _require(not text.translate(None, _SIGNS + _DIGITS))
    spaced = text.translate(_AS_SPACES)
    (places,) = np.nonzero(np.frombuffer(spaced, np.uint8) == ord(" "))
    signs, widths = np.frombuffer(text, np.uint8)[places], np.diff(places) - 1
    _require(_MAY_FOLLOW[signs[:-1], (widths > 0).view(np.uint8), signs[1:]].all())
    try:
        numbers = np.array(spaced.split(), float)
    except ValueError:
        raise _Irregular from None

    # Nodes count in the order in which they end. Each number belongs to the next that does.
    ends_node = (signs == _COMMA) | (signs == _CLOSE) | (signs == _END)
    node_after, (numbered,) = ends_node.cumsum(), np.nonzero(widths)
    nodes, kinds = node_after[numbered], signs[numbered]
    is_label = (kinds == _OPEN) | (kinds == _COMMA)
    is_length = (kinds == _COLON) | (kinds == _BRACKET)
    _require(np.isfinite(numbers).all() and np.diff(nodes[is_length]).all())
    _require(np.array_equal(nodes[is_length], node_after[signs == _COLON]))
    # A whole number in a comment would have to stay one.
    _require(not keys or text.count(b".") == len(numbers) - is_label.sum())

    above = _parents(signs[ends_node | (signs == _OPEN)], num_trees)
    labels = numbers[is_label], widths[numbered[is_label]]
    taxa, places = _places(*labels, nodes[is_label], above.shape, table)

    def by_node(where: Any, values: np.ndarray, nothing: Any) -> np.ndarray:
        found = np.full(above.size, nothing)
        found[places[where]] = values
        return found.reshape(above.shape)

    parent = by_node(slice(None), places[above.ravel()] % above.shape[1], np.int32(-1))
    parent[:, -1] = -1
    lengths = by_node(nodes[is_length], numbers[is_length], np.nan)[:, :-1]
    annotations = {
        key: by_node(nodes[kinds == code], numbers[kinds == code], None)
        for key, code in zip(keys.values(), _KEYS, strict=False)
    }
    return Tree(parent, lengths, taxa, annotations, source)


def _parents(ends: np.ndarray, num_trees: int) -> np.ndarray:
    """Shape (trees, nodes), all counted through the batch in the order written."""
    depths = np.cumsum((ends == _OPEN).astype(np.int32) - (ends == _CLOSE))
    is_outside = (depths == 0) & (ends != _CLOSE)
    _require(depths.min() == 0 and np.array_equal(is_outside, ends == _END))
    (roots,) = np.nonzero(ends[ends != _OPEN] == _END)
    _require(np.array_equal(roots + 1, (roots[0] + 1) * np.arange(1, num_trees + 1)))
    return link_pieces(ends)[2].reshape(num_trees, -1)


def _places(
    labels: np.ndarray,
    widths: np.ndarray,
    tips: np.ndarray,
    shape: tuple[int, ...],
    table: Mapping[str, str],
) -> tuple[list[str], np.ndarray]:
    """The taxa in order, and where each written node belongs in the flattened batch."""
    num_taxa = len(labels) // shape[0]
    _require(labels.min() >= 1 and labels.max() < _LARGEST_LABEL and not (labels % 1).any())
    _require(np.array_equal(widths, np.log10(labels + 0.5).astype(int) + 1))
    own = labels[:num_taxa].astype(int)
    names = [table.get(str(label), "") if table else str(label) for label in own.tolist()]
    _require(all(names) and len(set(names)) == num_taxa >= 2)
    ranks = np.full(int(labels.max()) + 1, -1)
    ranks[own[sorted(range(num_taxa), key=names.__getitem__)]] = np.arange(num_taxa)

    is_inner = np.ones(shape, bool)
    is_inner.flat[tips] = False
    numbers = num_taxa - 1 + is_inner.cumsum(axis=1)
    numbers.flat[tips] = ranks[labels.astype(int)]
    _require((np.sort(numbers) == np.arange(shape[1])).all())
    return sorted(names), (numbers + shape[1] * np.arange(shape[0])[:, None]).ravel()

"""Trees as the objects of DendroPy and Biopython. Nothing recurses, so any depth will do."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from numpyro_phylo.data.taxa import checked_taxa
from numpyro_phylo.io.annotations import parse_comment, parse_value
from numpyro_phylo.trees.clades import walk_down
from numpyro_phylo.trees.newick import format_comment
from numpyro_phylo.trees.tree import Tree, stack_trees


class _Node(NamedTuple):
    name: str | None  # A taxon's, or the label of an inner node.
    length: float | None
    annotations: dict[str, Any]


def to_dendropy(trees: Tree) -> Any:
    """A `dendropy.Tree`, or a `TreeList` for a batch."""
    import dendropy

    namespace = dendropy.TaxonNamespace(trees.taxa, is_case_sensitive=True)
    taxa = dict(zip(trees.taxa, namespace, strict=True))

    def make(node: _Node, children: list[Any]) -> Any:
        named = {"label": node.name} if children else {"taxon": taxa[str(node.name)]}
        made = dendropy.Node(edge_length=node.length, **named)
        made.set_child_nodes(children)
        for key, value in node.annotations.items():
            made.annotations.add_new(key, value)
        return made

    made = [
        dendropy.Tree(seed_node=_built(x, make), taxon_namespace=namespace, is_rooted=x.has_root)
        for x in stack_trees(trees)
    ]
    return dendropy.TreeList(made, taxon_namespace=namespace) if trees.batch_shape else made[0]


def from_dendropy(trees: Any) -> Tree:
    """A `dendropy.Tree` as a tree, or any sequence of them as a batch."""

    def describe(node: Any) -> _Node:
        name = node.taxon.label if node.taxon else node.label
        notes = {
            each.name: _typed(each.value) for each in (*node.annotations, *node.edge.annotations)
        }
        return _Node(name, node.edge.length, notes)

    if not hasattr(trees, "seed_node"):
        return stack_trees(map(from_dendropy, trees))
    return _read(trees.seed_node, lambda node: node.child_nodes(), describe, "the DendroPy tree")


def to_biopython(trees: Tree) -> Any:
    """A `Bio.Phylo` tree, or a list for a batch. A label that is a number becomes a confidence."""
    from Bio.Phylo import Newick

    def make(node: _Node, children: list[Any]) -> Any:
        name, confidence = node.name, None
        if children and name is not None and name.replace(".", "", 1).isdecimal():
            confidence, name = float(name), None
        comment = format_comment(node.annotations)[1:-1] or None
        return Newick.Clade(node.length, name, children, confidence, comment)

    made = [Newick.Tree(_built(tree, make), tree.has_root) for tree in stack_trees(trees)]
    return made if trees.batch_shape else made[0]


def from_biopython(trees: Any) -> Tree:
    """A `Bio.Phylo` tree as a tree, or any sequence of them as a batch."""

    def describe(clade: Any) -> _Node:
        name, comment = clade.name, getattr(clade, "comment", None) or ""
        notes = dict(parse_comment(comment if comment.startswith("[") else f"[{comment}]"))
        if clade.confidence is not None and name:
            notes["confidence"] = float(clade.confidence)
        elif clade.confidence is not None:
            name = str(clade.confidence)
        return _Node(name, clade.branch_length, notes)

    if not hasattr(trees, "root"):
        return stack_trees(map(from_biopython, trees))
    return _read(trees.root, lambda clade: clade.clades, describe, "the Biopython tree")


def _typed(value: Any) -> Any:
    """DendroPy leaves what it reads from a comment as text."""
    if isinstance(value, list | tuple):
        return tuple(map(_typed, value))
    number = parse_value(value) if isinstance(value, str) else None
    return number if isinstance(number, float) else value


def _built(tree: Tree, make: Callable[[_Node, list[Any]], Any]) -> Any:
    """The root of a copy whose nodes `make` gives, children first."""
    parents, lengths = tree.parent.tolist(), [*tree.branch_lengths.tolist(), math.nan]
    if len(parents) == 2:  # One branch, which is written as two.
        parents, lengths = [2, 2, -1], [lengths[0], 0 * lengths[0], math.nan]
    children, downwards = walk_down(parents)
    made: dict[int, Any] = {}
    for node in reversed(downwards):
        own = {key: x[node] for key, x in tree.annotations.items() if node < tree.num_nodes}
        notes = {key: value for key, value in own.items() if value is not None}
        name = tree.taxa[node] if node < len(tree.taxa) else notes.pop("label", None)
        length = None if math.isnan(lengths[node]) else lengths[node]
        described = _Node(None if name is None else str(name), length, notes)
        made[node] = make(described, [made.pop(child) for child in children[node]])
    return made.popitem()[1]


def _read(
    root: Any, children: Callable[[Any], Any], describe: Callable[[Any], _Node], source: str
) -> Tree:
    theirs, above = zip(*_downwards(root, children), strict=True)
    nodes, inner = list(map(describe, theirs)), sorted(set(above) - {-1}, reverse=True)
    tips = sorted(set(range(len(nodes))) - set(inner), key=lambda tip: nodes[tip].name or "")
    taxa = checked_taxa([nodes[tip].name for tip in tips], source)  # type: ignore[misc]
    number = {old: new for new, old in enumerate(tips + inner)}
    annotations: dict[str, np.ndarray] = {}
    for old, new in number.items():
        name, _, notes = nodes[old]
        for key, value in (notes | ({"label": name} if name and new >= len(taxa) else {})).items():
            if key not in annotations:
                annotations[key] = np.full(len(nodes), None)
            annotations[key][new] = value
    parent = np.array([number.get(above[old], -1) for old in number], np.int32)
    lengths = np.array([nodes[old].length for old in number], float)
    return Tree(parent, lengths[:-1], taxa, annotations, source)


def _downwards(root: Any, children: Callable[[Any], Iterable[Any]]) -> Iterator[tuple[Any, int]]:
    """Each node, with the place of its parent in this same order."""
    found = [(root, -1)]
    for place, (node, above) in enumerate(found):
        yield node, above
        found += [(child, place) for child in children(node)]

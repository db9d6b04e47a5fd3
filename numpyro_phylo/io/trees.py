"""Reading and writing files of trees."""

import re
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import match_taxa
from numpyro_phylo.io.files import TREE_FORMATS, FilePath, Input, open_input, sniff, write_lines
from numpyro_phylo.io.newick import is_cut_short, parse_tree
from numpyro_phylo.io.numbered_trees import parse_numbered
from numpyro_phylo.io.syntax import COMMENT, QUOTED, statements, unquote, without_comments, words
from numpyro_phylo.trees.newick import format_newick, quote_name
from numpyro_phylo.trees.tree import Tree, as_floats, as_objects, stack_trees

#: The most values in a batch: trees × nodes × (1 + annotation keys).
MAX_BATCH_VALUES = 500_000_000

_CHARACTERS_AT_ONCE = 400_000
# Each would take as much memory as the lengths.
_SCORES = "lnP", "joint", "posterior", "index"
_EXPECTED = "Newick or NEXUS trees"
_NEXUS_SUFFIXES = (".nex", ".nexus", ".nxs", ".trees", ".t")
_TREE_NAME = re.compile(rf"(?:{COMMENT}|{QUOTED}|[^=\[])*+=")
_STEP = re.compile(r"(?i)\s*'?(?:gen|rep|state|sample)[._]?(\d{1,18})\b")


def parse_newick(text: str) -> Tree:
    """The tree in a Newick string.

    >>> parse_newick("((wren:1,robin:2):0.5,finch:3);").taxa
    ('finch', 'robin', 'wren')
    """
    return _only_tree(sniff(iter([text]), "the Newick text", _EXPECTED))


def read_tree(path: FilePath) -> Tree:
    """The one tree in a Newick or NEXUS file, gzipped or not. Several trees are an error."""
    with open_input(path, _EXPECTED) as file:
        return _only_tree(file)


def read_trees(path: FilePath) -> Tree:
    """Every tree in a Newick or NEXUS file, as a batch. They must have the same taxa.

    A log that stops in the middle of a tree gives its complete trees, with a warning.
    """
    return read_tree_log(path, compact=False).trees


class TreeLog(NamedTuple):
    trees: Tree
    states: np.ndarray | None  # Their steps in the chain, if all have names such as "gen.100".
    is_marked_unrooted: bool


def read_tree_log(path: FilePath, compact: bool = True) -> TreeLog:
    """:param compact: whether to hold floats as such, and leave out each tree's scores."""
    parts: list[Tree] = []
    steps: list[int | None] = []
    keys: set[str] = set()
    num_nodes = 0
    with open_input(path, _EXPECTED) as file:
        for block in _blocks(_entries(file)):
            texts, (*_, source, table) = [entry.text for entry in block], block[0]
            together = parse_numbered(texts, table, source)
            for part in [together] if together else map(_Entry.parse, block):
                first = parts[0] if parts else part
                if part.taxa != first.taxa:
                    match_taxa(first.taxa, first.source, part.taxa, part.source)
                part.taxa = first.taxa  # One copy of the names serves every tree.
                if compact:
                    found = part.annotations.items()
                    part.annotations = {k: as_floats(x) for k, x in found if k not in _SCORES}
                parts.append(part)
                keys.update(part.annotations)
                num_nodes = max(num_nodes, part.num_nodes)
            steps += [entry.step for entry in block]
            if len(steps) * num_nodes * (1 + len(keys)) > MAX_BATCH_VALUES:
                raise InputError(
                    f"{block[-1].source}: a batch is limited to {MAX_BATCH_VALUES:,} values (trees "
                    "× nodes × (1 + annotation keys)). Thin the file."
                )
    batch = stack_trees(parts)
    batch.source = file.source
    is_marked = "[&U]" in texts[0].partition("(")[0].upper()
    return TreeLog(batch, None if None in steps else np.array(steps), is_marked)


def write_trees(trees: Tree | Iterable[Tree], path: FilePath) -> None:
    """Write a tree, a batch of any shape, or a sequence of trees on the same taxa.

    Names that end in .nex, .nexus, .nxs, .trees or .t get NEXUS, and others get one Newick tree a
    line. A further .gz compresses the file. If writing fails, an existing file is left as it was.
    """
    batch = stack_trees(trees)
    if not len(batch):
        raise InputError(f"There are no trees to write to {path}.")
    is_nexus = Path(path).name.lower().removesuffix(".gz").endswith(_NEXUS_SUFFIXES)
    write_lines(_nexus_lines(batch) if is_nexus else _newick_lines(batch, batch.taxa), path)


class _Entry(NamedTuple):
    """A tree that has not been parsed yet."""

    text: str
    step: int | None
    source: str
    table: dict[str, str]

    def parse(self) -> Tree:
        return parse_tree(self.text, self.source, partial(_translate, self.table, self.source))


def _only_tree(file: Input) -> Tree:
    entries = _entries(file)
    tree = next(entries).parse()
    if other := next(entries, None):
        raise InputError(
            f"{other.parse().source}: expected one tree, found more. Use read_trees, and pick one "
            "as in read_trees(path)[0]."
        )
    tree.source = file.source
    return tree


def _blocks(entries: Iterator[_Entry]) -> Iterator[list[_Entry]]:
    """Neighbours with one translate table, few enough to stay in the cache."""
    for _, group in groupby(entries, lambda entry: id(entry.table)):
        for first in group:
            yield [first, *islice(group, _CHARACTERS_AT_ONCE // (1 + len(first.text)))]  # noqa: B031


def _entries(file: Input) -> Iterator[_Entry]:
    """The trees of a file, of which there is at least one."""
    if file.format not in TREE_FORMATS:
        raise InputError(
            f"{file.source} is a {file.format} alignment, not {_EXPECTED}. Use read_alignment."
        )
    if skipped := re.search(r"^.*\).*;\s*$", file.title, re.MULTILINE):
        raise InputError(
            f"{file.source}: {skipped[0][:40]!r} looks like a tree, but does not start with '('. "
            "Remove what comes before the tree, or add the missing bracket."
        )
    count = 0
    taxa: dict[str, str] = {}
    table: dict[str, str] = {}
    for statement in statements(file):
        place = statement.place(file.source)
        command, rest = statement.command(file.source) if file.format == "NEXUS" else ("", "")
        if file.format == "Newick":
            text = statement.text
        elif file.format == "RevBayes":
            row = statement.text.strip().rpartition("\n")[2]
            rest, text = f"state{row}", row.rpartition("\t")[2]
        elif command in ("tree", "utree"):
            text = _tree_text(rest)
        else:
            if command == "begin":
                table = taxa
            elif command == "taxlabels":
                taxa = table = _numbered(list(map(unquote, words(rest))))
            elif command == "translate" and statement.is_complete:
                table = _translate_table(rest, place)
            elif not command and rest.startswith("("):
                raise InputError(f"{place}: a NEXUS tree must start with 'tree NAME ='. Add that.")
            continue

        if not statement.is_complete and is_cut_short(text):
            if not count:
                raise InputError(f"{place}: the first tree is cut short, or lacks a ')'.")
            message = f"{place}: the last tree is incomplete. Kept the {count} before it."
            warnings.warn(message, stacklevel=5)
        elif "(" in text or without_comments(text).strip() or command:
            count += 1
            step = _STEP.match(rest)
            yield _Entry(text, int(step[1]) if step else None, f"{place} (tree {count})", table)
    if not count:
        raise InputError(f"{file.source} holds no trees. For sequences, use read_alignment.")


def _tree_text(command: str) -> str:
    """The Newick text of a TREE command. Comments beside the tree's name pass to its root."""
    name = _TREE_NAME.match(command)
    if not name:
        return command
    comments = re.findall(COMMENT, name[0]) if "[" in name[0] else []
    return "".join(comments) + command[name.end() :]


def _numbered(taxa: list[str]) -> dict[str, str]:
    """Without a translate table, a tip is a taxon's name or else its number."""
    return {str(number): name for number, name in enumerate(taxa, 1)} | {x: x for x in taxa}


def _translate_table(text: str, place: str) -> dict[str, str]:
    table: dict[str, str] = {}
    for is_comma, group in groupby(words(text, signs=","), ",".__eq__):
        if is_comma:
            continue
        entry = list(map(unquote, group))
        if len(entry) != 2 or entry[0] in table:
            raise InputError(
                f"{place}: the translate entry {' '.join(entry)[:60]!r} must be a new number and "
                "one name. Put commas between entries, and quotes around a name with spaces."
            )
        table[entry[0]] = entry[1]
    return {name: name for name in table.values()} | table


def _translate(table: dict[str, str], source: str, labels: list[str]) -> list[str]:
    if not table:
        return labels
    for label in set(labels).difference(table):
        if label.isdigit():
            raise InputError(f"{source}: tip {label} is not among the file's taxa. Add its name.")
    return list(map(table.get, labels, labels, strict=True))


def _newick_lines(batch: Tree, labels: tuple[str, ...]) -> Iterator[str]:
    for row, lengths in enumerate(batch.branch_lengths):
        annotations = {key: as_objects(values[row]) for key, values in batch.annotations.items()}
        yield format_newick(batch.parent[row], lengths, labels, annotations)


def _nexus_lines(batch: Tree) -> Iterator[str]:
    names = list(map(quote_name, batch.taxa))
    numbers = tuple(str(number + 1) for number in range(len(names)))
    yield from ("#NEXUS", "", "begin taxa;", f"\tdimensions ntax={len(names)};", "\ttaxlabels")
    yield from (f"\t\t{name}" for name in names)
    yield from ("\t\t;", "end;", "", "begin trees;", "\ttranslate")
    yield ",\n".join(f"\t\t{number} {name}" for number, name in zip(numbers, names, strict=True))
    yield "\t\t;"
    is_rooted = (batch.parent == batch.num_nodes - 1).sum(axis=1) == 2
    for row, newick in enumerate(_newick_lines(batch, numbers)):
        yield f"\ttree tree{row + 1} = [&{'R' if is_rooted[row] else 'U'}] {newick}"
    yield "end;"

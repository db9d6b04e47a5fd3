"""Opening files: gzip, telling the format from the content, and safe writing."""

import gzip
import io
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from numpyro_phylo.data.errors import InputError

FilePath = str | os.PathLike[str]

#: The most text held at once: a whole alignment, or one tree.
MAX_CHARACTERS = 1_000_000_000

#: So much of a file's name is in that of its draft.
DRAFT_NAME_LENGTH = 40

TREE_FORMATS = "NEXUS", "Newick", "RevBayes"

_CHUNK = 2**20
_FIRST_LINE = re.compile(
    r"""^[^\S\n]*+(?:
        (?P<FASTA> > )
      | (?P<NEXUS> \#NEXUS\b | BEGIN\s+\w+\s*; )
      | (?P<Clustal> (?:CLUSTAL|MUSCLE|PROBCONS|MSAPROBS|KALIGN) .* (?:alignment|format|\d\)?) \b
                   | CLUSTAL[ WOX]*$ )
      | (?P<PHYLIP> \d+ [ \t]+ \d+ (?:[ \t]+[A-Z]{1,2})* [ \t]*$ (?!\s*\() )  # not PAML's trees
      | (?P<Newick> (?:\[[^\]\n]*\]\s*)*+ \( (?![^\n,:(]*\)[^\n,:();]*$) )  # not "(a remark)"
      | (?P<RevBayes> Iteration \t .* \n\s*+ .* \) .* ; )  # a table that ends in a column of trees
      | (?P<MEGA> \#MEGA\b )
      | (?P<Stockholm> \#\ STOCKHOLM\b )
    )""",
    re.MULTILINE | re.VERBOSE | re.IGNORECASE,
)


class Input(NamedTuple):
    """An open file, from the line where its format begins."""

    source: str
    format: str
    title: str  # whatever came before that line
    chunks: Iterator[str]

    @property
    def first_line(self) -> int:
        return self.title.count("\n") + 1

    def lines(self) -> list[str]:
        """All that is left of the file."""
        pieces, size = [], 0
        for chunk in self.chunks:
            pieces.append(chunk)
            size += len(chunk)
            check_size(size, self.source)
        return "".join(pieces).split("\n")


@contextmanager
def open_input(path: FilePath, expected: str) -> Iterator[Input]:
    """`expected` names the formats wanted, for messages."""
    with open_text(path) as (source, text):
        yield sniff(iter(lambda: text.read(_CHUNK), ""), source, expected)


@contextmanager
def open_text(path: FilePath) -> Iterator[tuple[str, io.TextIOWrapper]]:
    """A file's name for messages, and its text, gzipped or not."""
    source = os.fspath(path)
    with open(os.path.expanduser(source), "rb") as raw:
        binary = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        try:
            with io.TextIOWrapper(binary, encoding="utf-8-sig") as text:
                yield source, text
        except UnicodeDecodeError as error:
            raise InputError(f"{source} is not UTF-8 text. Save it as plain UTF-8.") from error
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{source} is a damaged gzip file ({error}). Copy it again.") from None


def sniff(chunks: Iterator[str], source: str, expected: str) -> Input:
    """Find the first line that begins a known format."""
    head = next(chunks, "")
    if not head.strip():
        raise InputError(f"{source} is empty. Expected {expected}.")
    found = _FIRST_LINE.search(head)
    if not found:
        start = head.strip()[:40].split("\n")[0]
        raise InputError(
            f"{source} is in no known format: it starts {start!r}. Expected {expected}."
        )
    title, rest = head[: found.start()], head[found.start() :]
    return Input(source, str(found.lastgroup), title, chain([rest], chunks))


def holds_trees(path: FilePath) -> bool:
    """Whether a log is one of trees, and not a table."""
    with open_text(path) as (_, text):
        found = _FIRST_LINE.search(text.read(_CHUNK))
    return found is not None and found.lastgroup in TREE_FORMATS


def check_size(num_characters: int, source: str) -> None:
    if num_characters > MAX_CHARACTERS:
        raise InputError(
            f"{source}: one alignment or tree is limited to {MAX_CHARACTERS:,} characters, and "
            "this is longer. Split it."
        )


def write_lines(lines: Iterable[str], path: FilePath) -> None:
    """Write a file, gzipped if its name ends in .gz, replacing the old one only on success."""
    opener = gzip.open if Path(path).suffix.lower() == ".gz" else open
    with _replacing(path) as draft, opener(draft, "wt", encoding="utf-8", newline="\n") as file:
        file.writelines(line + "\n" for line in lines)


def write_bytes(content: bytes | memoryview, path: FilePath) -> None:
    with _replacing(path) as draft:
        draft.write_bytes(content)


def remove_drafts(folder: Path, pattern: str) -> None:
    """Delete what a process that was killed while writing files of such names has left."""
    for draft in folder.glob(f".{pattern}.{'?' * 32}.tmp"):
        draft.unlink(missing_ok=True)


@contextmanager
def _replacing(path: FilePath) -> Iterator[Path]:
    """Where to write a file, which takes the place of the old one once it is whole on disk."""
    given = Path(path).expanduser()
    target = given.resolve()
    # A pipe cannot be replaced, and an error about a missing folder should name the user's path.
    if (given.exists() and not given.is_file()) or not target.parent.is_dir():
        yield given
        return
    draft = target.with_name(f".{given.name[:DRAFT_NAME_LENGTH]}.{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        with open(draft, "r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(given)) from None
    finally:
        draft.unlink(missing_ok=True)

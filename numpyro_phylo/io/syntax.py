"""What Newick and NEXUS share: quotes, comments, and statements that end in a semicolon."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.io.files import Input, check_size

MAX_NESTING = 20


def nested(opening: str, closing: str) -> str:
    """A pattern for balanced brackets."""
    other = rf"[^\{opening}\{closing}]"
    pattern = rf"\{opening}{other}*+\{closing}"
    for _ in range(MAX_NESTING - 1):
        pattern = rf"\{opening}(?:{other}++|{pattern})*+\{closing}"
    return pattern


# A quote opens only at the start of a word, so that O'Brien and 5'UTR are plain names.
_IN_WORD = r"[^\s(),:;=\]]"
QUOTED = "|".join(rf"{q}(?<!{_IN_WORD}{q})(?:[^{q}]++|{q}{q})*+{q}" for q in "'\"")
COMMENT = nested("[", "]")
QUOTED_OR_COMMENT = re.compile(f"({COMMENT}|{QUOTED})")

_STATEMENT = re.compile(rf"""(?:[^;'"\[]++|{COMMENT}|{QUOTED}|(?<={_IN_WORD})['"])*+""")
_COMMAND = re.compile(rf"(?:\s++|{COMMENT}|#(?i:NEXUS))*+([A-Za-z]*)")


class Statement(NamedTuple):
    """The text up to a semicolon."""

    text: str
    line: int  # where the text starts
    is_complete: bool  # false if the file ended first

    def command(self, source: str) -> tuple[str, str]:
        """A NEXUS command's name in lower case, and the text after it."""
        match = self._start()
        name, rest = match[1].lower(), self.text[match.end() :]
        # These two would swallow the next command unseen.
        if name in ("begin", "end") and self.is_complete and len(words(rest)) > (name == "begin"):
            raise InputError(f"{self.place(source)}: add the semicolon that this {match[1]} lacks.")
        return name, rest

    def place(self, source: str) -> str:
        """The file and line, for a message."""
        line = self.line + self.text.count("\n", 0, self._start().end())
        return f"{source}, line {line}"

    def _start(self) -> re.Match[str]:
        match = _COMMAND.match(self.text)
        assert match  # It matches the empty string.
        return match


def statements(file: Input) -> Iterator[Statement]:
    """Each statement of a file, holding little more than one in memory."""
    text, start, line = "", 0, file.first_line
    while True:
        end = _end_of_statement(text, start)
        if text.startswith(";", end):
            yield Statement(text[start:end], line, is_complete=True)
            start, line = end + 1, line + text.count("\n", start, end)
            continue
        # Doubling the text keeps the time linear when a long statement is scanned again.
        pieces = [text[start:]]
        size = len(pieces[0])
        for chunk in file.chunks:
            pieces.append(chunk)
            size += len(chunk)
            check_size(size, file.source)
            if size >= 2 * len(pieces[0]):
                break
        if len(pieces) == 1:
            break
        text, start = "".join(pieces), 0

    unclosed = text[end:]
    if re.search(r";[ \t]*\n|\);", unclosed):
        line += text.count("\n", start, end)
        raise InputError(
            f"{file.source}, line {line}: the quote or comment that starts {unclosed[:30]!r} is "
            f"never closed, or has over {MAX_NESTING} levels of brackets. Close it."
        )
    if without_comments(text[start:]).strip():
        yield Statement(text[start:], line, is_complete=False)


def _end_of_statement(text: str, start: int) -> int:
    """Its semicolon, or else where the text stops or something is left open."""
    end = text.find(";", start)
    is_unquoted = end >= 0 and all(text.find(quote, start, end) < 0 for quote in "'\"")
    if is_unquoted and text.count("[", start, end) == text.count("]", start, end):
        return end  # The usual case, which needs no slow search through the comments.
    match = _STATEMENT.match(text, start)
    assert match  # It matches the empty string.
    return match.end()


def without_comments(text: str) -> str:
    def blank(match: re.Match[str]) -> str:
        return match[0] if match[0][0] != "[" else "\n" if "\n" in match[0] else " "

    return QUOTED_OR_COMMENT.sub(blank, text) if "[" in text else text


def words(text: str, signs: str = "=,") -> list[str]:
    """The words of a NEXUS command, quotes included. Each of the signs is a word too."""
    return re.findall(rf"{QUOTED}|[{signs}]|[^\s{signs}]+", without_comments(text))


def unquote(word: str) -> str:
    if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"":
        return word[1:-1].replace(2 * word[0], word[0])
    return word

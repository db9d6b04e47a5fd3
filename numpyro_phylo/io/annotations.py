"""Reading the comments that annotate nodes: [&key=value,...] and [&&NHX:key=value:...]."""

import re
from typing import Any

from numpyro_phylo.io.syntax import nested, unquote

_TEXT = r""""(?:[^"]|"")*+"|'(?:[^']|'')*+'"""
_LIST = nested("{", "}")
_VALUE = rf"(?:{_TEXT}|{_LIST})(?=\s*(?:,|$))|[^,]*"
_FIELD = re.compile(rf"\s*({_TEXT}|[^=,]+)\s*(?:(=)\s*({_VALUE}))?\s*,?")
_ITEM = re.compile(rf"(?:^|,)\s*({_VALUE})")
# Numbers as programs print them: an identifier such as 007 stays text.
_NUMBER = re.compile(r"[-+]?(?:(0|[1-9][0-9]{0,17})|(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9](?=[eE]))"
                     r"(?:[eE][-+]?[0-9]+)?|NaN|Infinity)")  # fmt: skip
_ONE_DECIMAL = re.compile(r"\[&(?!label=)([\w.]+)=(-?[0-9]+\.[0-9]+(?:[eE][-+]?[0-9]+)?)\]")
_ESCAPE = re.compile(r"\\u(00[0-7][0-9a-f])")


def parse_comment(comment: str) -> list[tuple[str, Any]]:
    """The keys and values in a comment, brackets included. An ordinary comment has none."""
    if one := _ONE_DECIMAL.fullmatch(comment):  # A BEAST log has one of these on every branch.
        return [(one[1], float(one[2]))]
    if comment.startswith("[&&NHX"):
        fields = [field.partition("=") for field in comment[6:-1].split(":") if field]
    elif comment[:4].upper() == "[&W ":
        fields = [("weight", "=", comment[4:-1])]
    elif comment.startswith(("[&B ", "[&E ")):  # MrBayes's "[&B IgrBrlens 0.05]".
        name, _, value = comment[4:-1].partition(" ")
        fields = [(mrbayes_key(name), "=", value)] if value else []
    elif comment.startswith("[&") and comment.upper() not in ("[&R]", "[&U]"):
        fields = _FIELD.findall(comment, 2, len(comment) - 1)
    else:
        return []
    return [_parse_field(key.strip(), equals, value.strip()) for key, equals, value in fields]


def mrbayes_key(name: str) -> str:
    """Without the braces that list its partitions, which other programs could not read."""
    return re.sub(r"[{,]", "_", name.replace("{all}", "")).replace("}", "")


def _parse_field(key: str, equals: str, value: str) -> tuple[str, Any]:
    key = _parse_text(key)
    if key == "label":
        return key, _parse_text(value)
    return key, parse_value(value) if equals else True


def parse_value(text: str) -> Any:
    if number := _NUMBER.fullmatch(text):
        return int(text) if number[1] else float(text)
    if text in ("true", "false"):
        return text == "true"
    if text.startswith("{") and re.fullmatch(_LIST, text):
        items = _ITEM.findall(text[1:-1]) if text[1:-1].strip() else []
        return tuple(parse_value(item.strip()) for item in items)
    return _parse_text(text)


def _parse_text(text: str) -> str:
    if text.startswith('"'):
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), unquote(text))
    return unquote(text)

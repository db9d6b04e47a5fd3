"""The folder of results, in which nothing is replaced unasked."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from numpyro_phylo.data.errors import InputError

CHECKPOINT = "checkpoint.nc"

_RESULT = re.compile(r"posterior\.nc|trees\.nex|summary\.nex|report\.html|chain\d+\.log")


def results_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if _RESULT.fullmatch(path.name))


def prepare(folder: Path, inputs: Iterable[Path | None], may_replace: bool, advice: str) -> None:
    """Fail now, and not after the run, if the results could not be written."""
    earlier = results_in(folder)
    if both := {path.resolve() for path in inputs if path} & {path.resolve() for path in earlier}:
        raise InputError(f"The results would replace the input {min(both)}. Give another --out.")
    if earlier and not may_replace:
        raise InputError(f"{folder} already holds {earlier[0].name}. {advice}")
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder} cannot be written to. Give another --out.")


def default_folder(file: Path, ending: str) -> Path:
    """In the working folder, and named after the file."""
    return Path(f"{Path(file.name.removesuffix('.gz')).stem}-{ending}")

"""What a reader of one alignment format hands on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from numpyro_phylo.data.alphabet import Alphabet
from numpyro_phylo.data.encoding import Dots, count_sites
from numpyro_phylo.data.errors import InputError

Row = tuple[str, str]  # a taxon and its sequence


class Rows(NamedTuple):
    """Sequences as text, with what their file says about them. See `encode` for the options."""

    rows: Sequence[Row]
    alphabet: Alphabet | None = None
    symbols: str | None = None
    dots: Dots | None = None
    usual_dots: Dots = "missing"
    charsets: Mapping[str, np.ndarray] | None = None


def check_dimensions(
    rows: Sequence[Row], num_taxa: int | None, num_sites: int, source: str
) -> None:
    """Refuse rows that differ from the size that their file declares."""
    for name, sequence in rows:
        if (length := count_sites(sequence)) != num_sites:
            raise InputError(
                f"{source}: taxon {name!r} has {length} sites, but the file declares {num_sites}. "
                "Correct the sequence or that number, and check that the name has no spaces."
            )
    if num_taxa is not None and len(rows) != num_taxa:
        raise InputError(
            f"{source}: found {len(rows)} taxa, but the file declares {num_taxa}. Correct that "
            "number, or add what is missing."
        )

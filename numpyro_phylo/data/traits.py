"""Continuous traits of the taxa."""

import re
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import checked_taxa, describe_names

#: What a table may hold for an unknown value, in any case.
MISSING_CELLS = frozenset(["", "?", "-", "na", "n/a", "nan", "none", "null", "unknown"])


@jax.tree_util.register_static
class Traits:
    """Numbers for each taxon, such as its coordinates: the value observed at `BrownianTraits`.

    :param values: shape (taxa, traits). A row of NaN is a taxon whose values are unknown.
    """

    ndim, dtype = 2, np.dtype(float)

    def __init__(self, taxa: Iterable[str], values: ArrayLike, source: str = "the traits") -> None:
        self.taxa, self.source = checked_taxa(taxa, source), source
        numbers = np.array(values, dtype=float)
        self.values = numbers[:, None] if numbers.ndim == 1 else numbers
        self.values.flags.writeable, self.shape = False, self.values.shape
        if self.values.ndim != 2 or len(self.values) != len(self.taxa):
            raise InputError(f"{source}: expected {len(self.taxa)} rows, found shape {self.shape}.")
        is_whole = np.isfinite(self.values).all(axis=1) | np.isnan(self.values).all(axis=1)
        if partial := [self.taxa[i] for i in np.flatnonzero(~is_whole)]:
            raise InputError(
                f"{source}: {describe_names(partial)} must have all their values, or none."
            )

    def __jax_array__(self) -> jax.Array:
        """NumPyro broadcasts the value of a masked site."""
        return jax.numpy.asarray(self.values)

    @classmethod
    def from_table(cls, table: Any) -> Traits:
        """From columns of a pandas table whose index is the taxa, as `read_metadata` gives."""
        cells = np.asarray(table, dtype=object).reshape(len(table), -1)
        rows = [
            [_number(x, name) for x in row] for name, row in zip(table.index, cells, strict=True)
        ]
        return cls(table.index, rows)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype)

    def __eq__(self, other: object) -> bool:
        is_like = isinstance(other, Traits) and self.taxa == other.taxa
        return is_like and np.array_equal(self.values, np.asarray(other), equal_nan=True)

    def __hash__(self) -> int:
        return hash(self.taxa)

    def __repr__(self) -> str:
        return f"Traits({self.shape[0]} taxa, {self.shape[1]} traits)"


def _number(cell: Any, name: str) -> float:
    text = str(cell).strip().replace("−", "-")
    if not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):  # That may be thousands.
        text = text.replace(",", ".")
    try:
        return np.nan if text.lower() in MISSING_CELLS else float(text)
    except ValueError:
        raise InputError(
            f"The trait {cell!r} of {name!r} is not a number. Write it as in -1234.5."
        ) from None

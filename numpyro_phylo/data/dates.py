"""When each taxon was sampled."""

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np
from numpy.typing import ArrayLike

from numpyro_phylo.data.calendar import DateReader, Span
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import checked_taxa, describe_names, find_taxa

Uncertain = Literal["latent", "midpoint"]

_YEAR = r"(?:1[5-9]|20)\d\d"
_MONTH = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t?ember|ober)?"
)
_DATE_AT_END = (
    rf"(?i)(?<=[|_/@ ])((?<=\|)(?=[^|]*{_YEAR})(?:[-\dx?/.,:\[\] ]|to|{_MONTH})+"  # A whole field.
    rf"|(?:\d\d?[-/._ ]?)?{_MONTH}(?:[-/._ ]\d\d?,?)?[-/._ ]?{_YEAR}|\d\d?[-/._]\d\d?[-/._]{_YEAR}"
    rf"|{_YEAR}(?:[-/_.][\dx]{{1,2}}){{2}}|{_YEAR}(?:-[\dx]{{2}}|\.\d+)?)$"
)


@jax.tree_util.register_static
class TipDates:
    """The earliest and the latest date of each taxon, in decimal years or any other unit of time.

    Where the two differ, the date is part of the tree, and is sampled with it.

    :param latest: by default the same as `earliest`.
    :param source: what messages call these dates, usually their file.
    :param present: the date at height zero, by default the latest of all.
    """

    def __init__(
        self,
        taxa: Iterable[str],
        earliest: ArrayLike,
        latest: ArrayLike | None = None,
        source: str = "the dates",
        *,
        present: float | None = None,
    ) -> None:
        self.taxa, self.source = checked_taxa(taxa, source), source
        self.earliest = np.array(earliest, dtype=float)
        self.latest = np.array(earliest if latest is None else latest, dtype=float)
        if not self.taxa or not self.earliest.shape == self.latest.shape == (len(self.taxa),):
            raise InputError(
                f"{source}: expected one date for each of {len(self.taxa) or 'some'} taxa, found "
                f"shapes {self.earliest.shape} and {self.latest.shape}."
            )
        widths = self.latest - self.earliest
        if bad := [self.taxa[i] for i in np.flatnonzero(~(np.isfinite(widths) & (widths >= 0)))]:
            raise InputError(
                f"{source}: the dates of {describe_names(bad)} must be finite, the earliest first."
            )
        self.earliest.flags.writeable = self.latest.flags.writeable = False
        self.present = float(self.latest.max() if present is None else present)
        if not self.present >= self.latest.max():
            raise InputError(f"{source}: some dates are after the present, {present}.")

    @classmethod
    def from_mapping(
        cls,
        dates: Mapping[str, Any],
        uncertain: Uncertain = "latent",
        *,
        date_format: str | None = None,
        source: str = "the dates",
    ) -> TipDates:
        """From each taxon's date: text as `read_dates` takes it, a `date`, a number or a pair.

        >>> TipDates.from_mapping({"wren": "2019", "robin": 2020.5}).latest
        array([2020. , 2020.5])
        """
        if uncertain not in ("latent", "midpoint"):
            raise ValueError(f"uncertain must be 'latent' or 'midpoint', found {uncertain!r}.")
        reader, spans = DateReader([str(date) for _, date in dates.items()], date_format), []
        for name, date in dates.items():
            try:
                spans.append(_span(reader, date))
            except InputError as error:
                raise InputError(f"{source}, taxon {name!r}: {error}") from None
        earliest, latest = np.reshape(spans, (-1, 2)).T
        found = cls(dates.keys(), earliest, latest, source)
        return found if uncertain == "latent" else cls(found.taxa, found.midpoints, None, source)

    @classmethod
    def from_names(
        cls,
        taxa: Iterable[str],
        uncertain: Uncertain = "latent",
        *,
        pattern: str = _DATE_AT_END,
        date_format: str | None = None,
    ) -> TipDates:
        """From the date that ends each name, after one of ``| _ / @`` or a space.

        :param pattern: for other names, a regular expression whose one group is the date.

        >>> TipDates.from_names(["A/Texas/1/1977", "G3687|2014-05-28"]).earliest.round(2)
        array([1977. , 2014.4])
        """
        source, search = "the taxon names", re.compile(pattern)
        if search.groups != 1:
            raise ValueError(f"pattern needs one group around the date, found {pattern!r}.")
        found = {name: search.search(name) for name in checked_taxa(taxa, source)}
        if undated := [name for name, match in found.items() if not match]:
            raise InputError(
                f"Found no date in {describe_names(undated)}. Pass a pattern, a regular "
                "expression with a group around the date, or use read_dates on a table."
            )
        dates = {name: match[1] for name, match in found.items() if match}
        return cls.from_mapping(dates, uncertain, date_format=date_format, source=source)

    @property
    def midpoints(self) -> np.ndarray:
        return (self.earliest + self.latest) / 2

    @property
    def height_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.present - self.latest, self.present - self.earliest

    def select_taxa(self, names: Sequence[str]) -> TipDates:
        """The named taxa, in the order given."""
        rows = find_taxa(names, self.taxa, self.source)
        taxa = [self.taxa[row] for row in rows]
        return TipDates(taxa, self.earliest[rows], self.latest[rows], self.source)

    def _key(self) -> tuple[Any, ...]:
        return self.taxa, self.present, self.earliest.tobytes(), self.latest.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TipDates) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"TipDates({len(self.taxa)} taxa, {self.earliest.min():g} to {self.latest.max():g})"


def _span(reader: DateReader, date: Any) -> Span:
    if isinstance(date, tuple | list) and len(date) == 2:
        return _span(reader, date[0])[0], _span(reader, date[1])[1]
    # A larger whole number is a date written without dashes, or a spreadsheet's day number.
    if isinstance(date, numbers.Real) and not (float(date) >= 10_000 and float(date) % 1 == 0):
        return float(date), float(date)
    return reader.span(f"{date:.0f}" if isinstance(date, numbers.Real) else str(date))

"""The command's data. The lines that read them are also those of the printed script."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.dates import TipDates
from numpyro_phylo.data.errors import InputError

# With so many sites, of which so many vary, the constant ones have been taken out.
_FEWEST_SITES, _VARIABLE_SHARE = 50, 0.95
_SATURATED, _OLDEST_IN_SPANS = 0.95, 30


@dataclass
class Data:
    alignment: Alignment
    tips: TipDates | None
    lines: list[str]

    @property
    def arguments(self) -> dict[str, Any]:
        return {"alignment": self.alignment} | ({} if self.tips is None else {"tips": self.tips})

    @cached_property
    def variable_only(self) -> bool:
        """People seldom record characters that do not vary, and often keep only the SNPs."""
        is_variable = self.alignment.is_variable()
        if self.alignment.alphabet.name != "standard":
            return len(is_variable) >= _FEWEST_SITES and bool(is_variable.mean() > _VARIABLE_SHARE)
        if not is_variable.any():
            raise InputError("In this alignment no character varies, so it says nothing of a tree.")
        return True

    @property
    def span(self) -> float:
        """From the first sample to the last, or zero if they may all be of one time."""
        if self.tips is None or self.tips.earliest.max() <= self.tips.latest.min():
            return 0.0
        return float(np.ptp(self.tips.midpoints))

    def rough_age(self, rate: float | None) -> float:
        """That of the root. Without a rate, distances from the first sample suggest one."""
        dates = self.tips.midpoints if self.tips else np.zeros(len(self.alignment.taxa))
        distances = _distances_from(int(dates.argmin()), self.alignment)
        if rate:
            ages = (distances / rate + 2 * dates.max() - dates - dates.min()) / 2
            return max(float(ages.max()), 1 / (rate * self.alignment.num_sites))
        slope = np.polyfit(dates - dates.mean(), distances, 1)[0]
        oldest = _OLDEST_IN_SPANS * self.span
        return min(self.rough_age(slope), oldest) if slope > 0 else oldest


class DataOptions(NamedTuple):
    file: Path
    dates: Path | None
    dates_in_names: bool
    date_format: str | None
    dots: str | None
    alphabet: str | None

    def read(self) -> Data:
        alphabet = f", phylo.{self.alphabet.upper()}" if self.alphabet else ""
        dots, form = self._given("dots"), self._given("date_format")
        lines = [f"alignment = phylo.read_alignment({str(self.file)!r}{alphabet}{dots})"]
        if self.dates:
            lines.append(f"tips = phylo.read_dates({str(self.dates)!r}, taxa=alignment.taxa{form})")
        elif self.dates_in_names:
            lines.append(f"tips = phylo.TipDates.from_names(alignment.taxa{form})")
        defined: dict[str, Any] = {}
        exec("\n".join(["import numpyro_phylo as phylo", *lines]), defined)
        if len(defined["alignment"].taxa) < 2:
            raise InputError(f"{self.file} has one sequence, and a tree needs at least two.")
        return Data(defined["alignment"], defined.get("tips"), lines)

    def _given(self, name: str) -> str:
        return f", {name}={getattr(self, name)!r}" if getattr(self, name) else ""


def _distances_from(taxon: int, alignment: Alignment) -> np.ndarray:
    """Jukes and Cantor's."""
    codes, size = np.asarray(alignment).T, alignment.alphabet.num_states
    is_known = (codes < size) & (codes[taxon] < size)
    shares = (is_known & (codes != codes[taxon])).sum(axis=1) / is_known.sum(axis=1).clip(1)
    most = 1 - 1 / size
    return -most * np.log1p(-np.minimum(shares / most, _SATURATED))

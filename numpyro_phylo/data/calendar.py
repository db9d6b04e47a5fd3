"""Dates as people write them, and as decimal years."""

import calendar
import contextlib
import datetime
import math
import re
from collections.abc import Sequence

from numpyro_phylo.data.errors import InputError

#: The earliest and the latest that a date may be, in decimal years.
Span = tuple[float, float]

_MONTHS = "january february march april may june july august september october november december"
_UNKNOWN = re.compile(r"x+|\?+|00|na")
_NOTHING = re.compile(r"[-x?./ ]*|na|n/a|nan|nat|null|none|missing|unknown|not \w+")
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?")
_TIME_OF_DAY = re.compile(
    r"[t ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?: ?z| utc|[-+][\d:]+)?$"
)
_FIELD = re.compile(r"\d+|[a-z]+|\?+")
_BRACKETS = re.compile(r"\[\s*([^:]+?)\s*:\s*([^:]+?)\s*\]")
_RANGE = re.compile(
    r"(.*?\d{4}.*?)\s*(?:\bto\b|\.\.|–|—| - |(?<=\d{4})-(?=\d{4}\b)|/(?=\d{4}\b))\s*(.+)"
)
_YEAR_LAST = re.compile(r"(?<![\d./-])(\d\d?)[-/. ]+(\d\d?)[-/. ]+\d{4}\b")
_LARGEST_PLAIN_NUMBER = 9999


def decimal_year(date: datetime.date | str) -> float:
    """The middle of a day, or of any other date that `read_dates` can read.

    >>> round(decimal_year("2020-07-01"), 4)
    2020.4986
    """
    return sum(DateReader([str(date)]).span(str(date))) / 2


def calendar_date(year: float) -> datetime.date:
    """The day in which a decimal year falls.

    >>> calendar_date(2020.4986)
    datetime.date(2020, 7, 1)
    """
    whole = math.floor(year)
    days = (float(year) - whole) * (365 + calendar.isleap(whole))
    return datetime.date(whole, 1, 1) + datetime.timedelta(math.floor(days + 1e-6))


class DateReader:
    """Reads a column of dates, which together may show whether days come before months."""

    def __init__(self, texts: Sequence[str], date_format: str | None = None) -> None:
        self._format = date_format
        pairs = [tuple(map(int, pair)) for text in texts for pair in _YEAR_LAST.findall(text)]
        self._orders = {first > 12 for first, second in pairs if (first > 12) != (second > 12)}

    def span(self, text: str) -> Span:
        try:
            return self._span(text.strip().lower())
        except InputError as error:
            raise InputError(f"the date {text!r} {error}") from None
        except ValueError, OverflowError:
            raise InputError(
                f"the date {text!r} does not exist or is in no known format. Write it as in "
                "2020-03-15, 2020-03, 2020.2 or [2019.5:2020.5]."
            ) from None

    def _span(self, text: str) -> Span:
        if _NOTHING.fullmatch(text):
            raise InputError("is missing. Give a range, as in [2019:2021], or leave the taxon out.")
        if ends := _BRACKETS.fullmatch(text):
            first, last = (self._single(end, is_decimal=True) for end in ends.groups())
        elif ends := _RANGE.fullmatch(text):
            first, last = map(self._single, ends.groups())
        else:
            first = last = self._single(text)
        if first[0] > last[1]:
            raise InputError("ends before it starts.")
        return first[0], last[1]

    def _single(self, text: str, is_decimal: bool = False) -> Span:
        if self._format:
            with contextlib.suppress(ValueError):
                return _as_formatted(text, self._format)
        text = _TIME_OF_DAY.sub("", text)
        if _NUMBER.fullmatch(text) and (is_decimal or not re.fullmatch(r"\d{4}|\d{8}", text)):
            return _number(text)
        if re.fullmatch(r"\d{8}", text):
            return _calendar_span(text[:4], text[4:6], text[6:])
        if re.search(r"[^\w\s/.,?-]|^\W", text) and not text.startswith("?"):
            raise ValueError(text)
        fields = _FIELD.findall(re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
        return _calendar_span(*self._year_first(fields))

    def _year_first(self, fields: list[str]) -> list[str]:
        years = [i for i, field in enumerate(fields) if len(field) == 4 and field.isdigit()]
        if not years and len(fields) in (2, 3) and any(map(str.isdigit, fields)):
            raise InputError(
                "has no year of four digits. Say what its parts are, as in date_format='%d/%m/%y'."
            )
        if len(fields) > 3 or years not in ([0], [len(fields) - 1]):
            raise ValueError(fields)
        if years == [0] or len(fields) == 2:
            return fields if years == [0] else fields[::-1]
        first, second, year = fields
        return [year, second, first] if self._is_day_first(first, second) else [year, first, second]

    def _is_day_first(self, first: str, second: str) -> bool:
        if _UNKNOWN.fullmatch(first) or _UNKNOWN.fullmatch(second):
            return bool(_UNKNOWN.fullmatch(first))
        if not (first.isdigit() and second.isdigit()):
            return first.isdigit()
        if self._format:
            raise InputError(f"does not fit date_format={self._format!r}.")
        if len(self._orders) == 1 or int(first) == int(second):
            return True in self._orders
        found = "the dates disagree on" if self._orders else "nothing shows"
        raise InputError(
            f"is unclear: {found} whether the day or the month comes first. Use the format "
            "2020-03-15, or pass date_format='%d/%m/%Y' or '%m/%d/%Y'."
        )


def _number(text: str) -> Span:
    value = float(text.replace(",", "."))
    if value > _LARGEST_PLAIN_NUMBER or re.fullmatch(r"0\d.*|\d\d|1?\d\.(19|20)\d\d", text):
        raise InputError(
            "looks like a spreadsheet's day number or a shortened date. Use the format 2020-03-15. "
            "For times in another unit, use TipDates(taxa, times)."
        )
    return value, value


def _as_formatted(text: str, date_format: str) -> Span:
    date = datetime.datetime.strptime(text, date_format)
    has_day, has_month = (re.search(codes, date_format) for codes in ("%[dj]", "%[mbBj]"))
    month, day = date.month if has_month else "xx", date.day if has_day else "xx"
    is_future = "%y" in date_format and date.year > datetime.date.today().year
    return _calendar_span(str(date.year - 100 * is_future), str(month), str(day))


def _calendar_span(year: str, month: str = "xx", day: str = "xx") -> Span:
    """A day counts as its midpoint, and a month or a year as its whole length."""
    whole = int(year)
    if _UNKNOWN.fullmatch(month):
        return whole, whole + 1

    def start_of(day: int) -> float:
        return datetime.date(whole, number, day).timetuple().tm_yday - 1

    number, length = _month_number(month), 365 + calendar.isleap(whole)
    if _UNKNOWN.fullmatch(day):
        days = start_of(1), start_of(calendar.monthrange(whole, number)[1]) + 1
    else:
        days = (start_of(int(day)) + 0.5,) * 2
    return whole + days[0] / length, whole + days[1] / length


def _month_number(text: str) -> int:
    """The names are English, whatever the locale."""
    names = enumerate(_MONTHS.split(), start=1)
    return next((i for i, name in names if len(text) > 2 and name.startswith(text)), 0) or int(text)

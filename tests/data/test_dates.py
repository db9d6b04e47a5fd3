import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

import numpyro_phylo as phylo
from numpyro_phylo import InputError, TipDates

MARCH_15, MARCH = (2020 + 74.5 / 366,) * 2, (2020 + 60 / 366, 2020 + 91 / 366)


def span(*dates, **options):
    found = TipDates.from_mapping({f"t{i}": date for i, date in enumerate(dates)}, **options)
    return pytest.approx((found.earliest[0], found.latest[0]), abs=1e-9)


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        (MARCH_15, "2020-03-15; 2020/3/15; 2020.03.15; 20200315; 15/03/2020; 3/15/2020; 15.3.2020"),
        (MARCH_15, "15-Mar-2020; March 15, 2020; 15th MARCH 2020; 2020-mar-15; 15Mar2020"),
        (MARCH_15, "2020-03-15 00:00:00; 2020-03-15T23:59:01.5Z; 3/15/2020 1:30 PM; 2020_03_15"),
        (MARCH, "2020-03; 2020-03-XX; 2020/03; 03/2020; Mar-2020; 2020-03-??; 2020-03-00"),
        ((2020, 2021), "2020; 2020-XX-XX; 2020-xx; 2020-00-00; XX/XX/2020; [2020:2021]"),
        ((2019, 2021), "2019/2020; 2019-2020; 2019 to 2020; 2019..2020; 2019 – 2020"),
        (
            (2020, MARCH[1]),
            "2020-01/2020-03; [2020-01:2020-03]; Jan 2020 - Mar 2020; 01/2020 to 03/2020",
        ),
        ((2020.25, 2020.25), "2020.25; 2020,25; +2020.250"),
        ((-12, -12), "-12; -12.0"),
    ],
)
def test_spellings(expected, spellings):
    for text in spellings.split(";"):
        assert span(text) == expected, text


def test_values_that_are_not_text():
    assert span(datetime.date(2020, 3, 15)) == span(datetime.datetime(2020, 3, 15)).expected
    assert span(2020) == (2020, 2020)
    assert span((2020.0, "2020-03")) == (2020, MARCH[1])
    assert span("2020", uncertain="midpoint") == (2020.5, 2020.5)


@given(st.dates(datetime.date(1000, 1, 1), datetime.date(2200, 1, 1)))
def test_a_day_comes_back(day):
    assert phylo.calendar_date(phylo.decimal_year(day)) == day
    assert span(f"{day:%d %B %Y}") == (phylo.decimal_year(day),) * 2


def test_the_column_or_a_format_settles_the_order_of_day_and_month():
    april_3, march_4 = span("2020-04-03").expected, span("2020-03-04").expected
    assert span("03/04/2020", "25/04/2020") == april_3
    assert span("03/04/2020", "04/25/2020") == march_4
    assert span("03/04/20", "2019", date_format="%d/%m/%y") == april_3
    assert span("Mar-20", date_format="%b-%y") == MARCH
    assert span("15/03/68", date_format="%d/%m/%y") == span("1968-03-15").expected
    with pytest.raises(InputError, match="does not fit"):
        span("03/04/2020", "03/15/2020", date_format="%d/%m/%Y")
    with pytest.raises(InputError, match="disagree"):
        span("03/04/2020", "04/25/2020", "25/04/2020")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("03/04/2020", "day or the month"),
        ("15/03/20", "four digits"),
        ("Mar-20", "four digits"),
        ("43905", "spreadsheet"),
        (43905, "spreadsheet"),
        ("98", "shortened"),
        ("11.2020", "shortened"),
        ("2021-02-29", "does not exist"),
        ("2020-13", "does not exist"),
        ("<2020", "no known format"),
        ("before 2020", "no known format"),
        ("[2021:2020]", "ends before"),
        ("XXXX-XX-XX", "missing"),
        ("", "missing"),
    ],
)
def test_unclear_dates_are_refused(text, message):
    with pytest.raises(InputError, match=f"'t0'.*{message}"):
        span(text)


def test_dates_in_names():
    names = ["a|7|2020-03-15", "b_15/03/2020", "c_2020_03_15", "d 2020-03-XX", "A/Ohio/2/2020"]
    dates = TipDates.from_names(names)
    assert dates.earliest == pytest.approx([MARCH_15[0]] * 3 + [MARCH[0], 2020], abs=1e-9)
    assert dates.present == 2021
    others = ["a|15 Mar 2020", "b_15_March_2020", "c|03/2020", "d|2019/2020", "e/Marburg 2020"]
    earliest = TipDates.from_names(others).earliest
    assert earliest == pytest.approx([MARCH_15[0]] * 2 + [MARCH[0], 2019, 2020], abs=1e-9)
    assert TipDates.from_names(["2019.5_x"], pattern=r"^([\d.]+)").present == 2019.5
    with pytest.raises(InputError, match="no date in 'clone_3405'"):
        TipDates.from_names(["clone_3405"])

import gzip

import numpy as np
import pytest

import numpyro_phylo as phylo
from numpyro_phylo import InputError
from numpyro_phylo.io import tables

CLEAN = phylo.TipDates.from_mapping({"007": "2020-03-15", "NA": "2019.5", "a|b": "2018"})


@pytest.mark.parametrize(
    "text",
    [
        "name\tdate\n007\t2020-03-15\nNA\t2019.5\na|b\t2018\n",
        "007\t2020-03-15\nNA\t2019.5\na|b\t2018",
        "3\n007   2020-03-15\n NA  2019.5 \na|b 2018\n",
        "\ufeffsep=;\r\nID;Collection Date\r\n007;15.03.2020\r\nNA;2019,5\r\n;\r\na|b;2018\r\n",
        'Name of study,,\n,,\n"",strain,date\n1,007,"Mar 15, 2020"\n2,NA,2019.5\n3,a|b,2018\n',
        "Samples, 2020\n#name,date\n007,2020-03-15\n# note\nNA,2019.5\na|b,2018\nNA,2019.5\n",
        "date,isolate\n2020-03-15,007\n2019.5,NA\ndate,isolate\n2018,a|b\n",
        "```\nname,date\n007,2020-03-15\nNA,2.0195E+03\na|b,2018\nTotal,6057\n```\n",
        ",date\n007,2020-03-15\nNA,2019.5\na|b,2018\n",
        "name,day,month,year\n007,15,3,2020\nNA,,,2019.5\na|b,NA,NA,2018\n",
        "name,year,isolation_date,16S\n007,1,2020-03-15,x\nNA,1,2019.5,x\na|b,1,2018,x\n",
        "name,release date,date of sample\n007,1,2020-03-15\nNA,1,2019.5\na|b,1,2018\n",
    ],
)
def test_layouts_read_like_a_clean_table(saved, text):
    assert phylo.read_dates(saved(text)) == CLEAN
    assert phylo.read_dates(saved(gzip.compress(text.encode()))) == CLEAN


def test_only_the_chosen_taxa_and_columns_are_read(saved):
    path = saved("id,virus,date,taken\n1,a,?,2001\n2,b,?,?\n3,c,?,2003\n")
    dates = phylo.read_dates(path, "midpoint", taxa="ca", name_column="Virus", date_column="taken")
    assert dates == phylo.TipDates(["c", "a"], [2003.5, 2001.5])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no table"),
        ("name,date\n", {}, "no rows"),
        (">a\nACGT\n", {}, "from_names"),
        ("a,x,2020\nb,y,2021\n", {}, "needs a header"),
        ("name,place,release_date\na,x,2020\n", {}, "pass date_column"),
        ("name,age\na,1500\n", {}, "has ages"),
        ("name,date,Date\na,2020,2021\n", {}, "two columns"),
        ("name,date\na,2020\n", {"date_column": "day"}, "no column 'day'"),
        ("name,date\na,2020\nb,2020\nc,2019,5\n", {}, "line 4: found 3 cells"),
        ("name,date\na,2020\na,2021\n", {}, "line 3: 'a' has a second"),
        ("name,date\na,2020\n,2021\n", {}, "line 3: the taxon's name"),
        ("name,date\na,2020\nb\n", {}, "'b'.*missing"),
        ("name,date\nwren,2020\n", {"taxa": ["Wren"]}, "near match: 'wren'"),
    ],
)
def test_faults_are_named(saved, text, options, message):
    with pytest.raises(InputError, match=f"birds.txt.*{message}"):
        phylo.read_dates(saved(text), **options)


def test_a_table_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(tables, "MAX_TABLE_CHARACTERS", 12)
    with pytest.raises(InputError, match="limited to 12"):
        phylo.read_dates(saved("name,date\na,2020\n"))


def test_metadata_gives_labels_and_traits(saved):
    text = "Survey\n\nhost;strain;lat;long\nBat ;007;1,5;−2\nNA;7;;\nCat;x;3;4e1\n"
    table = phylo.read_metadata(saved(text))
    assert (list(table.index), list(table)) == (["007", "7", "x"], ["host", "lat", "long"])
    hosts = phylo.Alignment.from_labels(table["host"])
    assert hosts.sequences() == {"007": "Bat", "7": "-", "x": "Cat"}
    places = phylo.Traits.from_table(table[["lat", "long"]])
    np.testing.assert_array_equal(places, [[1.5, -2], [np.nan] * 2, [3, 40]])
    with pytest.raises(InputError, match="'Bat' of '007' is not a number"):
        phylo.Traits.from_table(table["host"])
    with pytest.raises(InputError, match="'1,500' of '007' is not a number"):
        phylo.Traits.from_table(table[["lat"]].replace("1,5", "1,500"))
    with pytest.raises(InputError, match="differ only in case"):
        phylo.Alignment.from_labels({"a": "Bat", "b": "bat"})

import pytest

from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.alphabet import DNA, PROTEIN, Alphabet
from numpyro_phylo.data.errors import InputError


def build(*rows, **options):
    return Alignment.from_sequences(dict(zip("abcdef", rows, strict=False)), **options)


def texts(*rows, **options):
    return list(build(*rows, **options).sequences().values())


@pytest.mark.parametrize(
    ("rows", "alphabet"),
    [
        (["ACGU", "acgt"], DNA),
        (["RYKMSWBDHVNA", "NNNNRYKMSW--"], DNA),
        (["----", "????"], DNA),
        (["MKLVFE", "MRIVYE"], PROTEIN),
        (["MKLVFE" + "X" * 200, "X" * 206], PROTEIN),
        (["0101", "01?-"], Alphabet("01")),
        (["0000", "0000"], Alphabet("01")),
        (["0130", "0100"], Alphabet("0123")),
    ],
)
def test_alphabet_detection(rows, alphabet):
    assert build(*rows).alphabet == alphabet


@pytest.mark.parametrize("letter", "JEOPLq*1é")
@pytest.mark.parametrize("row", ["ACGTAC", "RYKMSW"])
def test_a_typo_does_not_make_protein(letter, row):
    with pytest.raises(InputError, match=r"taxon 'b' has '.' at position 3.*DNA"):
        build(row, row[:2] + letter + row[3:])


def test_a_users_alphabet():
    assert texts("+0α", "0?A", alphabet=Alphabet("+0αa")) == ["+0α", "0-a"]
    assert texts("ACGT", "ACGN", alphabet=PROTEIN) == ["ACGT", "ACGN"]
    assert texts("._", "_.", alphabet=Alphabet("._")) == ["._", "_."]


def test_polymorphisms():
    assert texts("A{AG}(c t)", "{ACGT}CC") == ["ARY", "-CC"]
    assert texts("0{01}2", "(1,0)(21)0") == ["0{01}2", "{01}{12}0"]
    assert build("{01}{12}", "20").alphabet == build("{12}{01}", "20").alphabet


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (["ACG", "ACGT", "ACGT"], {}, "'a' has 3 sites, but 'b' has 4"),
        (["", ""], {}, "no sequences"),
        ([], {}, "no sequences"),
        (["01{0x}", "011"], {}, "'a' has 'x' at position 3"),
        (["01{}", "011"], {}, "position 3"),
        (["0O11", "0111"], {}, "'O' at position 2"),
        (["AC", "AC"], {"alphabet": "dna"}, "Alphabet"),
        (["AC", "AC"], {"alphabet": Alphabet(["AC", "GT"])}, "single characters"),
        (["AC", "AC"], {"dots": "same"}, "'match' or 'missing'"),
        (["A.", "AC"], {"dots": "match"}, "nothing to match"),
    ],
)
def test_faults(rows, options, message):
    with pytest.raises(InputError, match=message):
        build(*rows, **options)


def test_dots_among_repeated_letters_are_missing_data():
    assert texts("ACGTAC", "..GTAT", "......") == ["ACGTAC", "--GTAT", "------"]
    assert texts("AC.T", ".CGT") == ["AC-T", "-CGT"]


def test_dots_among_many_differences_are_matches():
    assert texts("ACGR-" * 5, "T.C.-" * 5) == ["ACGR-" * 5, "TCCR-" * 5]


@pytest.mark.parametrize(
    "rows",
    [
        ["ACGTAC", "..T..."],
        ["ACGTAC", "......"],
        ["T.C." * 9, "ACGT" * 9],
        ["ACG." * 9, "T.C." * 9],
        ["ACGT" * 9, "T.C." * 9, "ACG." * 9],
    ],
)
def test_unclear_dots_need_the_option(rows):
    with pytest.raises(InputError, match=r"ambiguous.*dots='missing'"):
        build(*rows)
    assert texts(*rows, dots="missing") == [row.replace(".", "-") for row in rows]

import gzip
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.alphabet import PROTEIN, Alphabet, default_alphabet
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.io import files
from numpyro_phylo.io.alignments import read_alignment, write_alignment

BIRDS = Alignment.from_sequences({"wren": "ACGTACGT", "robin": "ACGTTC-T", "finch": "ACCTACGR"})
NEXUS = (
    "#NEXUS\nbegin data;\ndimensions ntax=3 nchar=8;\nformat datatype=dna {};\nmatrix\n{};\nend;\n"
)
BLOCKS = "wren  ACGT\nrobin ACGT\nfinch ACCT\n\nwren  ACGT\nrobin TC-T\nfinch ACGR\n"
ROWS = "wren ACGTACGT\nrobin ACGTTC-T\nfinch ACCTACGR\n"
DOTS = "wren ACGTACGT\nrobin ....T.-.\nfinch ..C....R\n"
FILES = {
    "fasta": ">wren\nACGT\nACGT\n> robin\n; a remark\nacgu uc?u\n>finch\nACCTACGR\n",
    "relaxed": f"3 8\n{ROWS}",
    "strict": " 3 8\nwren      ACGTACGT\nrobin     ACGTTC-T\nfinch     ACCTACGR\n",
    "interleaved": "3 8 I\nwren ACGT\nrobin ACGT\nfinch ACCT\n\nACGT\nTC-T\nACGR\n",
    "repeated names": f"3 8\n{BLOCKS}",
    "sequential": "3 8\nwren ACG\nTACGT\nrobin ACG\nTTC-T\nfinch ACC\nTACGR\n",
    "paml": "3 8\nwren\nACGTACGT\nrobin\nACGTTC-T\nfinch\nACCTACGR\n",
    "phylip dots": f"3 8\n{DOTS}",
    "nexus": NEXUS.format("", ROWS),
    "nexus wrapped": NEXUS.format("", "wren\nACGT\nACGT 'robin' ACGTTC-T\nfinch ACCTACG{A G}"),
    "nexus interleaved": NEXUS.format("interleave", BLOCKS),
    "nexus undeclared blocks": NEXUS.format("", BLOCKS),
    "nexus matchchar": NEXUS.format("MATCHCHAR = ! gap=_", DOTS.translate({46: "!", 45: "_"})),
    "nexus dot is missing": NEXUS.format("missing=.", ROWS.replace("-", ".")),
    "nexus equate": NEXUS.format('equate="Z={AG}"', ROWS.replace("R", "z")),
    "nexus comments": NEXUS.format("[it's; [nested]]", ROWS.replace("GT", "G[x]T")),
    "clustal": "CLUSTAL W (1.83) multiple sequence alignment\n\n"
    + BLOCKS.replace("ACCT\n", "ACCT 4\n      ** *\n"),
}
EDITS = {
    "none": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "classic mac": lambda text: text.replace("\n", "\r"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n \n"),
    "no empty rows": lambda text: text.replace("\n\n", "\n").rstrip(),
    "trailing blanks": lambda text: text.replace("\n", " \t\n"),
    "indented": lambda text: "  " + text.replace("\n", "\n  "),
    "tabs": lambda text: text.replace(" ", "\t"),
    "title": lambda text: "Garden birds, 2020 (draft)\n\n" + text,
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("edit", EDITS)
def test_every_format_reads_the_same_however_it_was_saved(saved, edit):
    for name, text in FILES.items():
        assert read_alignment(saved(EDITS[edit](text))) == BIRDS, name


@pytest.mark.parametrize(
    ("text", "taxa"),
    [
        ("2 4\nPica pica1ACGT\nPica pica2ACGA\n", ("Pica pica1", "Pica pica2")),
        ("2 4\nTurdus merula 1  ACGT\nPica  ACGA\n", ("Turdus merula 1", "Pica")),
        (
            "2 12\nwren_00001AC\nACGTACGTAC\nwren_00002AC\nACGTACGTAA\n",
            ("wren_00001", "wren_00002"),
        ),
        (
            "2 14\nwren_00001AC\nACGTACGTACGT\nwren_00002AC\nACGTACGTACGA\n",
            ("wren_00001", "wren_00002"),
        ),
        (
            "#nexus\nbegin data; dimensions nchar=2; matrix 'it''s; [a]' AC O'Neil_1 AG; end;",
            ("it's; [a]", "O'Neil_1"),
        ),
    ],
)
def test_names(saved, text, taxa):
    assert read_alignment(saved(text)).taxa == taxa


def test_charsets(saved):
    text = NEXUS.format("", ROWS) + (
        "begin sets; CHARSET 'gene 1' = 1 - 3 8; charset * third = 3-.\\3; end;"
        "begin mrbayes; charset both=THIRD 'gene 1'; lset nst=6; prset x=fixed(1,2); end;"
    )
    charsets = read_alignment(saved(text)).charsets
    assert {name: list(sites) for name, sites in charsets.items()} == {
        "gene 1": [0, 1, 2, 7],
        "third": [2, 5],
        "both": [0, 1, 2, 5, 7],
    }


@pytest.mark.parametrize(
    ("settings", "rows", "states", "first"),
    [
        ("datatype=standard", "a 0{01}2 b (1 2)?0", "012", "0{01}2"),
        ('datatype=standard symbols="0 1 2 3"', "a 010 b 1-0", "01", "010"),
        ('symbols="a~c" matchchar=.', "a a(ab)c b ..a", "abc", "a{ab}c"),
        ("datatype=restriction missing=9", "a 019 b 110", "01", "01-"),
        ("datatype=protein", "a ACN b ACG", "".join(PROTEIN.states), "ACN"),
    ],
)
def test_declared_data_types(saved, settings, rows, states, first):
    alignment = read_alignment(
        saved(
            "#NEXUS\nbegin taxa; dimensions ntax=2; taxlabels a b; end;\n"
            f"begin characters; dimensions nchar=3; format {settings}; matrix {rows}; end;"
        )
    )
    assert alignment.alphabet.states == tuple(states)
    assert alignment.sequences()["a"] == first


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n \n", "empty"),
        ("name,sequence\nwren,ACGT\n", "no known format.*name,sequence"),
        ("(wren,robin,finch);", "read_tree"),
        ("#NEXUS\nbegin trees; tree t = (a,b); end;", "read_tree"),
        ("#MEGA\n!Title birds;\n#wren ACGT\n", "MEGA.*FASTA"),
        (">wren\nACGT\n".encode("utf-16"), "UTF-8"),
        (gzip.compress(b">wren\nACGT\n", mtime=0)[:-9], "damaged gzip"),
        (">wren\n>robin\n", "no sequences"),
        (">wren\nAC\n>\nAC\n", "taxon 2 needs a name"),
        (">wren\nAC\n>wren \nAC\n", "duplicate.*wren"),
        (">wren\nACGT\n>robin\nACJT\n", "'robin' has 'J' at position 3"),
        ("wren\nMKLV\nFE\n>robin\nMKLVFE\n", "looks like a sequence"),
        (f"4 8\n{ROWS}", "3 taxa.*declares 4"),
        (f"2 8\n{ROWS}", "3 taxa.*declares 2"),
        (f"3 9\n{ROWS}", "'wren' has 8 sites.*declares 9"),
        (f"3 8\n{ROWS}" * 2, "several alignments"),
        ("3 8\n" + ROWS.replace("TC-T", "TC"), "'robin' has 6 sites"),
        (FILES["interleaved"].replace("TC-T", "TC"), "'robin' has 6 sites"),
        ("3 8\n" + ROWS.replace("-", "."), "ambiguous.*dots="),
        ("3 8\n" + ROWS.replace("finch", "wren"), "duplicate.*wren"),
        ("2 5\nA AG\nC AC\nG CA\nG CA\n", "ambiguous: its taxa"),
        ("0 0\n", "no sequences"),
        (NEXUS.format("", ROWS.replace("finch", "wren")), "duplicate.*wren"),
        (NEXUS.format("interleave", BLOCKS.replace("finch", "wren")), "duplicate.*wren"),
        (NEXUS.format("interleave", BLOCKS.replace("robin TC", "robbin TC")), "robbin.*'robin'"),
        (NEXUS.format("", ROWS.replace("TC-T", "TC")), "'robin' has 6 sites"),
        (NEXUS.format("", ROWS.replace("finch", "[finch")), "line 8.*never closed"),
        (NEXUS.format("transpose", ROWS), "transpose"),
        (NEXUS.format("datatype=mixed(dna:1-4,standard:5-8)", ROWS), "mixed"),
        (NEXUS.format("ntax=three", ROWS), "whole number"),
        (FILES["nexus"] * 2, "second matrix"),
        (FILES["nexus"] + "begin sets; charset a = 1-9; end;", "'a' names sites 1-9"),
        (FILES["nexus"] + "begin sets; charset a = 1-8/3; end;", "1-8/3"),
        (FILES["clustal"].replace("TC-T", "TC"), "'robin' has 6 sites"),
        (FILES["clustal"].replace("finch", "wren"), "duplicate.*wren"),
        (FILES["clustal"].replace("wren ", "a wren"), "a wren"),
        ("CLUSTAL W\n\n", "no sequences"),
    ],
)
def test_faults_name_the_file_and_the_cause(saved, text, message):
    with pytest.raises(InputError, match=f"birds.txt.*(?:{message})"):
        read_alignment(saved(text))


def test_options(saved):
    path = saved(">wren\nACGT\n>robin\n..C.\n")
    assert read_alignment(path, dots="match").sequences()["robin"] == "ACCT"
    assert read_alignment(path, PROTEIN, dots="missing").alphabet == PROTEIN


@pytest.mark.parametrize("name", ["fasta", "nexus"])
def test_the_size_limit(saved, monkeypatch, name):
    monkeypatch.setattr(files, "MAX_CHARACTERS", 20)
    with pytest.raises(InputError, match="limited to 20 characters"):
        read_alignment(saved(FILES[name]))


@given(st.data(), st.sampled_from(["ACGTRN-", PROTEIN.states, ["0", "1", "2", "{02}", "?"]]))
def test_round_trip(tmp_path_factory, data, symbols):
    name = st.text(st.characters(exclude_categories=["C"]), min_size=1).map(str.strip).filter(bool)
    row = st.lists(st.sampled_from(symbols), min_size=7, max_size=7).map("".join)
    alphabet = default_alphabet({7: 4, 20: 20, 5: 3}[len(symbols)])
    alignment = Alignment.from_sequences(
        data.draw(st.dictionaries(name, row, min_size=1)), alphabet
    )
    path = tmp_path_factory.getbasetemp() / data.draw(st.sampled_from(["a.fasta", "a.fa.gz"]))
    write_alignment(alignment, path)
    assert read_alignment(path, alphabet) == alignment


@pytest.mark.parametrize(("name", "states"), [("a\nb", "01"), (" a", "01"), ("a", ["1", "10"])])
def test_what_fasta_cannot_hold_is_refused(tmp_path, name, states):
    with pytest.raises(InputError):
        write_alignment(Alignment([name], [[0]], Alphabet(states)), tmp_path / "a.fasta")


def test_biopython_loads_on_first_use():
    check = "import sys, numpyro_phylo.io.alignments; assert 'Bio' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)

import json

import numpy as np
import pytest

from numpyro_phylo import TipDates, dated, read_dates
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.io.alignments import read_alignment
from numpyro_phylo.io.trees import read_tree, read_trees, write_trees


def cases(folder, *kinds):
    found = json.loads((folder / "cases.json").read_text(encoding="utf-8"))
    return [case for case in found if case["kind"] in kinds]


@pytest.mark.parametrize("name", ["everyday", "formats"])
def test_alignment_cases(shared_data, name, subtests):
    folder = shared_data / name
    for case in cases(folder, "alignment"):
        path, expected = folder / case["file"], case["expect"]
        with subtests.test(case["file"]):
            if "error_mentions" in expected:
                with pytest.raises(InputError) as error:
                    read_alignment(path)
                message = str(error.value).removeprefix(str(path)).lower()
                assert all(text.lower() in message for text in expected["error_mentions"])
                continue
            alignment, clean = read_alignment(path), read_alignment(folder / expected["same_as"])
            assert list(alignment.taxa) == expected["taxa"]
            assert alignment.num_sites == expected["n_sites"]
            assert alignment.alphabet.name == ("protein" if ", protein" in case["note"] else "DNA")
            assert np.array_equal(alignment, clean)


@pytest.mark.filterwarnings("ignore:.*cut_mid_tree")
@pytest.mark.parametrize("name", ["everyday", "formats"])
def test_tree_cases(shared_data, name, subtests, tmp_path):
    for case in cases(shared_data / name, "tree", "trees"):
        path, expected = shared_data / name / case["file"], case["expect"]
        with subtests.test(case["file"]):
            trees = read_trees(path)
            first = read_tree(path) if case["kind"] == "tree" else trees[0]
            assert (list(trees.taxa), len(trees)) == (expected["taxa"], expected["n_trees"])
            assert first.total_length == pytest.approx(expected["total_length"])

            write_trees(trees, tmp_path / "copy.nex")
            copy = read_trees(tmp_path / "copy.nex")
            np.testing.assert_array_equal(np.asarray(copy), np.asarray(trees))
            np.testing.assert_equal(copy.annotations, trees.annotations)


def test_date_cases(shared_data, subtests):
    for case in cases(shared_data / "everyday", "dates"):
        path, expected = shared_data / "everyday" / case["file"], case["expect"]
        with subtests.test(case["file"]):
            if "error_mentions" in expected:
                with pytest.raises(InputError) as error:
                    read_dates(path)
                assert all(text in str(error.value) for text in expected["error_mentions"])
                continue
            dates = read_dates(path)
            assert dates.taxa == tuple(expected)
            np.testing.assert_allclose(
                np.c_[dates.earliest, dates.latest], [*expected.values()], atol=1e-3, rtol=0
            )


def test_dates_from_tables_names_and_trees_agree(shared_data):
    folder = shared_data / "timetree"
    tables = {path.parent.name: read_dates(path) for path in folder.glob("*/dates.tsv")}
    for name in "fluA", "wnv", "bat_rabies", "zika_167", "ebola_2014_early":
        assert TipDates.from_names(tables[name].taxa) == tables[name]
    assert read_dates(folder / "zika/metadata.tsv", taxa=tables["zika"].taxa) == tables["zika"]
    for name in "fluA", "hcv_egypt", "zika_167", "ebola_2014_early":
        tree = dated(read_tree(folder / name / "tree.nwk"), tables[name])
        assert tree.root_date < tables[name].earliest.min()
    with pytest.raises(InputError, match="does not fit"):
        dated(read_tree(folder / "ebola_362/ml_tree.nwk"), tables["ebola_362"])


def test_every_data_set_reads(shared_data):
    for folder in ("unrooted", "timetree"):
        for path in (shared_data / folder).rglob("*.fasta*"):
            if "unaligned" not in path.name:
                expected = "protein" if path.parent.name == "protein" else "DNA"
                assert read_alignment(path).alphabet.name == expected
        for path in (shared_data / folder).rglob("*.nwk"):
            assert read_tree(path).total_length > 0


def test_the_dots_of_ds10_are_missing_data(shared_data):
    path = shared_data / "unrooted" / "alignments" / "DS10.fasta"
    assert read_alignment(path) == read_alignment(path, dots="missing")

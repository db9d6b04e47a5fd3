import numpy as np
import pytest

import numpyro_phylo as phylo
from tests.dated_trees import wobbling_trees

HEAD = "#NEXUS\n[ID: 1]\nbegin trees;\n translate 1 a, 2 b, 3 c;\n"


def mrbayes(stem, steps, tree="[&U] (1:{},2:1.0,3:1.0)"):
    """Each value and each first branch is the number of its step."""
    trees = "".join(f" tree gen.{i} = {tree.format(float(i))};\n" for i in steps)
    stem.with_suffix(".t").write_text(HEAD + trees)
    stem.with_suffix(".p").write_text(
        "[ID: 1]\nGen\tTL\n" + "".join(f"{i}\t{i:e}\n" for i in steps)
    )
    return stem.with_suffix(".t")


def test_logs_find_their_partners_and_drop_their_burn_in(tmp_path):
    one, two = (mrbayes(tmp_path / name, range(0, 90, 10)) for name in "xy")
    for paths in (
        [one, two],
        [one.with_suffix(".p"), two],
        sorted(tmp_path.iterdir()),
        [one, one, two],
    ):
        run = phylo.read_logs(paths)
        assert run["TL"].tolist() == [list(range(20, 90, 10))] * 2
        np.testing.assert_array_equal(run.trees.branch_lengths[..., 0], run["TL"])
    assert phylo.read_logs(one, burn_in=8).shape == (1, 1)


@pytest.mark.filterwarnings("ignore:.*(incomplete|unfinished|left out)")
@pytest.mark.parametrize("suffix", [".t", ".p"])
def test_a_log_cut_at_any_byte_gives_only_whole_samples(tmp_path, suffix):
    path = mrbayes(tmp_path / "x", [100, 200, 300]).with_suffix(suffix)
    text = path.read_text()
    for size in range(text.index("200"), len(text)):
        path.write_text(text[:size])
        run = phylo.read_logs(path, burn_in=0)
        assert run["TL"][0].tolist() == [100, 200, 300][: run.shape[1]]
        np.testing.assert_array_equal(run.trees.total_length, run["TL"] + 2)


def test_chains_of_different_lengths_are_thinned(tmp_path):
    paths = mrbayes(tmp_path / "x", range(3)), mrbayes(tmp_path / "y", range(5))
    with pytest.warns(UserWarning, match="thinned to 3"):
        assert phylo.read_logs(paths, 0)["TL"].tolist() == [[0, 1, 2], [0, 2, 4]]


def test_beast_logs_are_matched_by_step_and_dated(tmp_path):
    trees = (
        f"tree STATE_{i} [&lnP=-1.0] = [&R] ((1:[&r={i}.0]1.0,2:2.0):1.0,3:1.0);\n" for i in (0, 20)
    )
    (tmp_path / "flu-tree.trees").write_text(HEAD + "".join(trees))
    rows = "".join(f"{i}\t{i}.5\tPeru\t\n" for i in (0, 10, 20, 30))
    (tmp_path / "flu.log").write_text(f"# BEAST v1\n#\t1\t2\nstate\trate\tplace\t\n{rows}")
    dates = phylo.TipDates(list("cbax"), [2000, 2002, 2001, 2010])
    run = phylo.read_logs(tmp_path.iterdir(), burn_in=0, dates=dates)
    assert (set(run.samples), run["rate"].tolist()) == ({"rate", "tree"}, [[0.5, 20.5]])
    assert run.trees.root_date.tolist() == [[1999, 1999]]
    assert phylo.summary_tree(run).annotations["r"][0] == 10


def test_mrbayes_clock_trees_are_in_units_of_time(tmp_path):
    tree = "[&R] [&clockrate=0.5] ((1:1.0[&B Igr{{all}} 0.25],2:1.0):1.0,3:2.0)"
    trees = phylo.read_logs(mrbayes(tmp_path / "x", [0], tree), 0).trees
    assert (trees.root_height, trees.annotations["Igr"][0, 0, 0]) == (4, 0.25)
    again = phylo.read_logs(phylo.write_logs(trees, tmp_path / "ours"), 0)
    assert again.trees.root_height == 4
    assert again.trees[0, 0].annotations["Igr"].tolist() == [0.25, None, None, None, None]
    assert "NaN" not in (tmp_path / "ours1.trees").read_text()
    mixed = phylo.stack_trees([trees, phylo.parse_newick("((a[&Igr=x],b),c);")])
    assert mixed.annotations["Igr"][:, :2].tolist() == [[0.25, None], ["x", None]]


def test_trees_marked_as_unrooted_are_not_dated(tmp_path):
    path = mrbayes(tmp_path / "x", [0], "[&U] ((1:1.0,2:1.0):1.0,3:2.0)")
    assert not isinstance(phylo.read_logs(path, 0).trees, phylo.TimeTree)


def test_revbayes_tables_of_trees(tmp_path):
    rows = (f"{i}\t-1.5\t(a[&index=1]:{i}.5,b:1,c:1)[&index=4]:0;\n" for i in (0, 10, 20))
    (tmp_path / "x.trees").write_text("Iteration\tPosterior\tpsi\n" + "".join(rows))
    (tmp_path / "x.log").write_text("Iteration\tx\n0\t1\n20\t3\n")
    run = phylo.read_logs(tmp_path / "x.log", 0)
    assert (run["x"].tolist(), run.trees.total_length.tolist()) == ([[1, 3]], [[2.5, 22.5]])


@pytest.mark.parametrize(
    "text",
    [
        "My run\n\nstate;x\n0;0,5\n\n1;1,5\n",
        "x,y\r\n.5,1\r\nx,y\r\n1.5,1\r\n",
        "Gen x\n0 5E-1\n1 1.5\n",
        pytest.param("#t=1,\n" * 2000 + "Sample\tx\tx\t\n0\t.5\t1\t\n1\t1.5\t1\t\n", id="BEAST 2"),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    (tmp_path / "table").write_bytes(text.encode())
    assert phylo.read_logs(tmp_path / "table", 0)["x"].tolist() == [[0.5, 1.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Gen\tTL\n0\t1\n1\n2\t3\n", "line 3: found 1 cells"),
        ("Gen\tTL\n0\t1\n1\tx\n", "line 3: 'x' under 'TL'"),
        ("Gen\tTL\n0\t1\n1\t1\n0\t1\n", "start again"),
        ("Gen\tTL\n7\t1\n", "no step in common"),
        ("Gen\tLnL\n0\t1\n1\t1\n", "column 'LnL', 'TL'"),
        ("Gen\tTL\nn/a\t1\n1\t1\n", "line 2: 'n/a'"),
        ("Gen\tTL\n", "no samples yet"),
        ("TL\tx\n" + "1\t1\n" * 9, "equally often"),
        (">a\nACGT\n", "neither trees nor"),
        ("", "neither trees nor"),
        (None, "lacks its chain's other log"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    paths = mrbayes(tmp_path / "x", [0, 1]), mrbayes(tmp_path / "y", [0, 1])
    (tmp_path / "y.p").unlink() if text is None else (tmp_path / "y.p").write_text(text)
    with pytest.raises(phylo.InputError, match=message):
        phylo.read_logs(paths, 0)


def test_written_logs_read_back(tmp_path):
    rng = np.random.default_rng(0)
    samples = {"tree": wobbling_trees(rng, 40, 7).with_batch_shape(2, 20)}
    samples["=a b"] = rng.normal(size=(2, 20, 2))
    run = phylo.read_logs(phylo.write_logs(samples, tmp_path / "run"), 0)
    np.testing.assert_array_equal(run["_=a_b[1]"], samples["=a b"][..., 1])
    assert phylo.branch_score(run.trees, samples["tree"]).max() < 1e-12
    assert "tree_distance" not in run.samples
    assert (tmp_path / "run2.log").read_text().startswith("state\t")

import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import numpyro_phylo as phylo
from tests.dated_trees import wobbling_trees

NAMES = ("$\\frac{a$", "<b>&", "it's", "=1,2", "Ñandú", "x" * 200)


@pytest.fixture
def ax():
    yield (made := Figure(layout="constrained")).gca()
    made.savefig(io.BytesIO(), format="svg")


@pytest.fixture(scope="module")
def run():
    rng = np.random.default_rng(0)
    trees = wobbling_trees(rng, 60, 6, noise=0.6).with_batch_shape(3, 20)
    trees = phylo.TimeTree(trees.parent, trees.heights, NAMES, 2020.0)
    return phylo.Posterior({"tree": trees, "steps": rng.lognormal([0, 1], 0.1, (3, 20, 2))})


def test_a_tree_has_its_names_ages_and_support(run, ax):
    tree = phylo.summary_tree(run)
    assert phylo.plot_tree(tree, ax) is ax
    texts = {text.get_text(): text for text in ax.texts}
    assert {*NAMES[:-1], f"{'x' * 23}…{'x' * 24}"} <= texts.keys()
    assert f"{min(tree.annotations['posterior'][6:]):.2f}"[1:] in texts
    branches, bars, _ = (np.array(each.get_segments()) for each in ax.collections)
    np.testing.assert_allclose(branches[:, -1, 0], tree.dates[:-1])
    assert sorted(branches[:6, -1, 1]) == list(range(6))
    assert branches[0, -1, 1] == texts[NAMES[0]].get_position()[1]
    np.testing.assert_allclose(sorted(bars[-1, :, 0]), tree.annotations["date_95%_HPD"][-1])


@pytest.mark.parametrize("text", ["(a:1,b:2);", "(a,b,(c,d)x/y);", "((a:0,b:0):0,c:0);"])
def test_odd_trees(ax, text):
    tree = phylo.parse_newick(text)
    assert {text.get_text() for text in phylo.plot_tree(tree, ax).texts} >= set(tree.taxa)
    assert phylo.plot_trees([tree, tree], ax) is phylo.plot_tree_space(tree, ax) is ax


def test_overlaid_trees(run, ax):
    lines = np.array(phylo.plot_trees(run, ax, num_trees=60).collections[0].get_segments())
    assert sorted(np.diff(-lines[..., 0]).flat) == pytest.approx(
        sorted(run.trees.branch_lengths.flat)
    )


def test_split_frequencies(run, ax):
    points = phylo.plot_split_frequencies(run, ax).collections[1].get_offsets().tolist()
    first, _, last = map(phylo.clade_frequencies, run.trees)
    assert all([first[clade], last.get(clade, 0)] in points for clade in first)


def test_tree_space(run, ax):
    assert len(phylo.plot_tree_space(run, ax).collections[0].get_offsets()) == 60
    assert [text.get_text() for text in ax.get_legend().texts] == ["Chain 1", "Chain 2", "Chain 3"]


def test_curves_run_forwards_in_the_calendar(run, ax):
    phylo.plot_population_size(run, lambda draw: phylo.Skyline(draw["steps"]), ax)
    phylo.plot_reproduction_number(run, "steps", ax, change_times=[0.1])
    for dates, values in (line.get_data() for line in ax.lines[:2]):
        assert dates[[0, -1]] == pytest.approx([np.median(run.trees.root_date), 2020])
        assert values[[-1, 0]] == pytest.approx(np.median(run["steps"], axis=(0, 1)))
    assert values[dates < 2019.9].min() > 2 > values[dates > 2019.9].max()


def test_root_to_tip(ax):
    tree = phylo.parse_newick("((a:1,b:3):1,((c:2,d:5):1,e:1):3);")
    dates = phylo.TipDates(list("edcba"), 2000 + 4 * np.array([4, 9, 6, 4, 2]))
    assert (
        phylo.plot_root_to_tip(tree, dates, ax).get_title() == "Rate 0.25, root at 2000, R² = 1.00"
    )


def test_a_dag_has_a_box_for_each_subsplit_and_wider_lines_for_commoner_edges(ax):
    trees = map(phylo.parse_newick, ["((a,'$b$'),c);", "((a,c),'$b$');"])
    dag = phylo.SubsplitDAG.from_trees(trees, [3, 1], rooted=True)
    texts = {text.get_text() for text in phylo.plot_dag(dag, ax).texts}
    assert texts == {" 1 $b$", " 2 a", " 3 c", "1 | 2", "2 | 3", "3 | 1 2", "1 | 2 3"}
    assert not any(text.get_parse_math() for text in ax.texts)
    widths = sorted(ax.collections[0].get_linewidths())
    assert widths == pytest.approx([0.4 + 3 * share for share in [0.25] * 4 + [0.75] * 4])

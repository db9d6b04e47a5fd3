import dendropy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numpyro_phylo as phylo
from tests import reference
from tests.dated_trees import wobbling_trees


def shortest_interval(values):
    values, size = np.sort(values), int(0.95 * len(values) + 0.5)
    return min(zip(values, values[size - 1 :], strict=False), key=lambda ends: ends[1] - ends[0])


@given(st.integers(0, 2**32), st.sampled_from(["majority", "greedy", "mcc"]), st.integers(2, 9))
def test_each_clade_is_summarised_over_the_trees_that_have_it(seed, method, num_taxa):
    rng = np.random.default_rng(seed)
    trees = wobbling_trees(rng, 41, num_taxa, noise=1.0)
    trees.present = 2020.0
    rates, places = rng.random(trees.branch_lengths.shape), rng.integers(2, size=trees.parent.shape)
    summary = phylo.summary_tree(trees, method, traits={"rate": rates, "place": places})
    each = list(map(reference.clades, trees))
    for clade, node in reference.clades(summary).items():
        at = tuple(np.transpose([(i, x[clade]) for i, x in enumerate(each) if clade in x]))
        own = {key: values[node] for key, values in summary.annotations.items()}
        assert own["posterior"] == (len(at[0]) / 41 if len(clade) > 1 else None)
        assert own["height_median"] == pytest.approx(np.median(trees.heights[at]))
        assert own["height_95%_HPD"] == shortest_interval(trees.heights[at])
        assert own["date_95%_HPD"][0] == 2020 - own["height_95%_HPD"][1]
        assert own["place.prob"] == np.mean(places[at] == own["place"]) >= 0.5
        if len(clade) < num_taxa:
            assert own["rate"] == pytest.approx(rates[at].mean())
            assert own["length"] == pytest.approx(trees.branch_lengths[at].mean())
        ancestors = [x[min((above for above in x if clade <= above), key=len)] for x in each]
        assert summary.heights[node] == pytest.approx(trees.heights[range(41), ancestors].mean())
    assert summary.branch_lengths.min() >= 0


def test_the_most_credible_trees():
    trees = wobbling_trees(np.random.default_rng(1), 12, 14, noise=1.0)
    shares = phylo.clade_frequencies(trees)

    def score(tree):
        return sum(np.log(shares[clade]) for clade in phylo.clade_frequencies(tree))

    best = max(map(score, trees))
    assert score(phylo.summary_tree(trees)) == pytest.approx(best)
    assert score(phylo.summary_tree(trees, "ccd0")) > best + 0.1
    assert phylo.summary_tree(trees, "ccd0", rooted=False).num_branches == 25


def test_annotations_of_a_log_reach_dendropy(tmp_path):
    template = '((a[&at={%d,2}]:1,"<$b=\'":1)[&host="%s",rate=%d]:1,c:2);'
    texts = [template % values for values in [(1, "bat", 1), (3, "bat", 2), (8, "pig", 6)]]
    summary = phylo.summary_tree(phylo.dated(phylo.stack_trees(map(phylo.parse_newick, texts))))
    phylo.write_trees(summary, tmp_path / "summary.nex")
    theirs = dendropy.Tree.get(path=tmp_path / "summary.nex", schema="nexus")
    notes = theirs.mrca(taxon_labels=["a", "<$b='"]).annotations.values_as_dict()
    assert (notes["host"], notes["rate"], notes["rate_median"]) == ("bat", "3.0", "2.0")
    assert notes["height_95%_HPD"] == ["1.0", "1.0"]
    assert theirs.find_node_with_taxon_label("a").annotations["at1"].value == "4.0"


def test_a_clock_of_the_model_is_summarised():
    trees = wobbling_trees(np.random.default_rng(0), 6, 5).with_batch_shape(2, 3)
    rates = np.ones((2, 3, 8)) * np.arange(8)
    summary = phylo.summary_tree({"tree": trees, "r": rates, "r_deviations": rates})
    assert summary.annotations["r"][:5].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match="each of 8 branches"):
        phylo.summary_tree(trees, traits={"r": rates[..., 1:]})


def test_a_named_clade():
    trees = wobbling_trees(np.random.default_rng(0), 2000, 3, noise=1.0)
    trees.present = 2000.0
    found, is_cherry = phylo.clade_summary(trees, ["t0", "t1"]), trees.parent[:, 0] == 3
    assert found.probability == (share := is_cherry.mean())
    assert found.error == pytest.approx(np.sqrt(share * (1 - share) / 2000), rel=0.1)
    heights = np.where(is_cherry, trees.heights[:, 3], trees.root_height)
    assert (found.height.lower, found.height.upper) == shortest_interval(heights)
    assert found.date.mean == pytest.approx(2000 - heights.mean())


def test_traits_stay_with_their_ancestors():
    tree = phylo.parse_newick('(a[&at="UK"]:2,((b:1,c:1)[&at="BC"]:1,d:1,e:1)[&at="US"]:1);')
    found = phylo.summary_tree([tree, tree])
    places = {
        "".join(sorted(x)): found.annotations["at"][i] for x, i in reference.clades(found).items()
    }
    assert (places["a"], places["bc"], places["bcde"]) == ("UK", "BC", "US")
    assert phylo.summary_tree(tree, rooted=False).annotations["at"][0] == "UK"
    dated = phylo.dated(tree)
    assert dated.annotations["at"][reference.clades(dated)[frozenset("bcde")]] == "US"

import gzip

import dendropy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.io import files, newick
from numpyro_phylo.io import trees as tree_files
from numpyro_phylo.io.trees import parse_newick, read_tree, read_trees, write_trees
from numpyro_phylo.trees.tree import Tree, stack_trees

BIRDS = "((finch:1.0,robin:2.0):0.5,wren:3.0);"
LOG = "#NEXUS\nbegin trees;\ntranslate 1 wren, 2 'robin', 3 finch;\n{}"
TREE = "tree t [&lnP=-1] = [&R] ((3:1,2:[&note='a;b']2):0.5,1:3);\n"

texts = st.text(st.sampled_from("aB1 _'\"()[]{},:;=&\\#é鳥\t"), min_size=1, max_size=6)
scalars = st.integers(-99, 99) | st.floats(allow_nan=False) | st.booleans() | texts | st.just("")
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=4)


@st.composite
def random_trees(draw, names=texts):
    """Trees with polytomies, unary nodes, missing lengths and annotations."""
    taxa = sorted(draw(st.sets(names, min_size=2, max_size=7)))
    parent = [-1] * len(taxa)
    roots = draw(st.permutations(range(len(taxa))))
    while len(roots) > 1:
        size = draw(st.integers(1 if len(parent) < 12 else 2, len(roots)))
        for child in roots[:size]:
            parent[child] = len(parent)
        roots = [*roots[size:], len(parent)]
        parent.append(-1)
    lengths = [draw(st.floats(allow_infinity=False)) for _ in parent[1:]]
    annotations = {}
    for key in draw(st.sets(texts | st.just("label"), max_size=3)):
        cells = [draw(st.none() | (texts if key == "label" else values)) for _ in parent]
        annotations[key] = np.fromiter(cells, dtype=object)
    return Tree(np.array(parent), np.array(lengths), taxa, annotations)


def nodes(tree):
    """Each node's taxa, depth, length and annotations, whatever the numbering."""
    below = [[] for _ in tree.parent]
    for tip, name in enumerate(tree.taxa):
        node, steps = tip, 0
        while node >= 0:
            below[node].append((name, steps))
            node, steps = tree.parent[node], steps + 1
    lengths = [*map(repr, tree.branch_lengths.tolist()), None]
    notes = [
        {
            key: repr(cells[node])
            for key, cells in tree.annotations.items()
            if cells[node] is not None
        }
        for node in range(tree.num_nodes)
    ]
    return {frozenset(key): rest for key, *rest in zip(below, lengths, notes, strict=True)}


@pytest.mark.parametrize("name", ["a.nwk", "a.trees", "a.NEX.gz"])
@given(tree=random_trees())
def test_round_trip(tmp_path_factory, name, tree):
    path = tmp_path_factory.getbasetemp() / name
    write_trees(tree, path)
    copy = read_tree(path)
    assert nodes(copy) == nodes(tree)
    np.testing.assert_array_equal(np.asarray(parse_newick(copy.to_newick())), np.asarray(copy))


# DendroPy takes a name of one punctuation mark for that mark, even in quotes.
@pytest.mark.parametrize("schema", ["newick", "nexus"])
@given(tree=random_trees(texts.filter(lambda name: name not in "(),:;=")))
def test_dendropy_reads_the_same_names(tmp_path_factory, schema, tree):
    tree.annotations.pop("label", None)
    path = tmp_path_factory.getbasetemp() / f"a.{schema}"
    write_trees(tree, path)
    text = path.read_text(encoding="utf-8")
    other = dendropy.Tree.get(data=text, schema=schema, extract_comment_metadata=False)
    assert sorted(tip.taxon.label for tip in other.leaf_nodes()) == list(tree.taxa)


def test_numbering():
    tree = parse_newick("(((wren:1,robin)x:2)95,finch:3,heron:4)root:9;")
    assert tree.taxa == ("finch", "heron", "robin", "wren")
    assert (tree.parent.dtype, list(tree.parent)) == (np.int32, [6, 6, 4, 4, 5, 6, -1])
    np.testing.assert_array_equal(tree.branch_lengths, [3, 4, np.nan, 1, 2, np.nan])
    assert list(tree.annotations["label"]) == [None] * 4 + ["x", "95", "root"]


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff( (finch : 1 ,\r\n robin:2e0) :.5,\r\n\r\n"wren":+3 ) ;\r\n',
        BIRDS[:-1],
        BIRDS + ";\n[the end]\n",
        f"Garden birds, 2020\n(draft)\n\n[&U] {BIRDS}",
        f" 3 1\n{BIRDS}",
        BIRDS.replace(",wren", "[it's [nested]; (really)],wren"),
        gzip.compress(BIRDS.encode(), mtime=0),
        f"#nexus\nBEGIN TREES;\nTREE * 'a = b'={BIRDS}\nEND",
        "#NEXUS\nbegin taxa; taxlabels wren robin finch; end;\n"
        "begin trees; utree t=((3:1,robin:2):0.5,1:3); end;",
    ],
)
def test_trees_read_the_same_however_they_were_saved(saved, text):
    assert read_tree(saved(text)).to_newick() == BIRDS


def test_unquoted_names_are_kept():
    assert parse_newick("(Pica pica,O'Neil_1,5'UTR);").taxa == ("5'UTR", "O'Neil_1", "Pica pica")


def test_annotations():
    tree = parse_newick(
        '[&W 0.25] (a[&n=1, id=007,s="x,y",hpd={1.5,{2,b}},flag]:[&!color=#ff0000]1,'
        "[&before=1](b:1[&&NHX:S=Mus:B=0.9],c)[plain]);"
    )
    found = {
        key: {node: value for node, value in enumerate(cells) if value is not None}
        for key, cells in tree.annotations.items()
    }
    on_a = {"n": 1, "id": "007", "s": "x,y", "hpd": (1.5, (2, "b")), "flag": True}
    assert found == {key: {0: value} for key, value in on_a.items()} | {
        "!color": {0: "#ff0000"},
        "S": {1: "Mus"},
        "B": {1: 0.9},
        "before": {3: 1},
        "weight": {4: 0.25},
    }


def test_each_block_has_its_own_translate_table(saved):
    second = LOG.replace("1 wren", "3 wren").replace("3 finch", "1 finch")
    trees = read_trees(saved(LOG.format(TREE + "end;\n") + second.format(TREE)))
    assert [tree.branch_lengths[0] for tree in trees] == [1, 3]
    assert list(trees.annotations["lnP"][:, -1]) == [-1, -1]


def test_a_log_cut_anywhere_keeps_its_complete_trees(saved):
    for size in range(len("tree"), len(TREE) - len(");\n") + 1):
        with pytest.warns(UserWarning, match="birds.txt, line 6.*Kept the 2"):
            assert len(read_trees(saved(LOG.format(2 * TREE + TREE[:size])))) == 2
    with pytest.warns(UserWarning, match="incomplete"):
        assert len(read_trees(saved(f"{BIRDS}\n{BIRDS[:-5]}"))) == 1


@pytest.mark.parametrize("size", [7, 8, 13, 64])
def test_chunks_may_end_anywhere(saved, monkeypatch, size):
    path = saved(LOG.format(9 * TREE.replace("tree t", "tree 'it''s;'")))
    expected = [tree.to_newick() for tree in read_trees(path)]
    monkeypatch.setattr(files, "_CHUNK", size)
    assert [tree.to_newick() for tree in read_trees(path)] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (">wren\nACGT\n", "read_alignment"),
        ("#NEXUS\nbegin data; end;", "no trees"),
        ("(a,b,a);", "duplicate.*'a'"),
        ("(a,,b);", "taxon 2 needs a name"),
        ("(a);", "two taxa"),
        ("((a,b),c;", "2 opening, 1 closing"),
        ("(a,b)),c);", "1 opening, 3 closing"),
        ("(a,b),(c,d);", "enclose the whole tree"),
        ("((a,b),c", "cut short"),
        ("(a,b)\n(a,b);", "semicolon"),
        ("(a,b (x),c);", "'b'.*quotes"),
        ("(a\nb,c);", "more than one name"),
        ("('a'b,c);", "more than one name"),
        ("(a:1 b:2,c);", "'1 b:2' of 'a'"),
        ("(a:1_0,b:1);", "'1_0'"),
        ("(a:inf,b:1);", "finite"),
        ("(a:0,1,b:0,25);", "decimal comma"),
        ("(a],b);", "stray"),
        ("(a,b);\n('a,b);\n(a,b);\n", "line 2.*never closed"),
        ("(a,b);\n\n(a,B);", r"line 3 \(tree 2\).*'b' \(near match: 'B'\)"),
        ("a,b);\n(a,b);", "does not start with"),
        (LOG.format("tree t = (1,2,4);"), "tip 4"),
        (LOG.format("(1,2,3);"), "tree NAME"),
        (LOG.replace("wren,", "wren").format(TREE), "translate entry"),
        (LOG.replace("3 finch", "2 finch").format(TREE), "translate entry"),
        (f"#NEXUS\nbegin trees\ntree a = {BIRDS}\ntree b = {BIRDS}", "line 2.*semicolon"),
    ],
)
def test_faults_name_the_file_and_the_cause(saved, text, message):
    with pytest.raises(InputError, match=f"birds.txt.*{message}"):
        read_trees(saved(text))


def test_read_tree_drops_no_trees(saved):
    with pytest.raises(InputError, match="read_trees"):
        read_tree(saved(2 * BIRDS))


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (newick, "MAX_NODES"),
        (newick, "MAX_ANNOTATION_KEYS"),
        (tree_files, "MAX_BATCH_VALUES"),
        (files, "MAX_CHARACTERS"),
    ],
)
def test_limits(saved, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(InputError, match="limited to 1 "):
        read_trees(saved(LOG.format(TREE)))


def test_a_deep_ladder():
    size = 100_000
    text = "(" * (size - 1) + "t000000" + "".join(f",t{tip:06})" for tip in range(1, size)) + ";"
    assert parse_newick(text).to_newick() == text


def test_batches_of_any_shape_and_size(tmp_path):
    trees = [parse_newick(text) for text in (BIRDS, "(finch:1.0,robin:1.0,wren:1.0);")] * 2
    flat = stack_trees(trees)
    grid = Tree(flat.parent.reshape(2, 2, -1), flat.branch_lengths.reshape(2, 2, -1), flat.taxa)
    for given_trees in (grid, trees):
        write_trees(given_trees, tmp_path / "a.t")
        copies = read_trees(tmp_path / "a.t")
        assert [tree.to_newick() for tree in copies] == [tree.to_newick() for tree in trees]


def test_a_failed_write_keeps_the_old_file(saved):
    path = saved(BIRDS)
    with pytest.raises(InputError, match="line break"):
        write_trees(Tree(np.array([1, -1]), np.ones(1), ["a\nb", "c"]), path)
    assert path.read_text() == BIRDS
    assert list(path.parent.iterdir()) == [path]

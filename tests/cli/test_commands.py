import runpy
import shutil
import warnings
from html.parser import HTMLParser

import dendropy
import jax
import numpy as np
import pytest
from click.testing import CliRunner
from filelock import FileLock
from numpyro import handlers
from numpyro.infer.util import log_density

import numpyro_phylo as phylo
from numpyro_phylo.cli.__main__ import main
from tests.dated_trees import wobbling_trees

NAMES = ('it\'s "x"', "<script>alert(1)</script>", "$a$", "=SUM(A1),2", "</text><i>ñ 鳥")
ROWS = ["ACGTACGTAACC", "ACGTACGAAACC", "ACTTACGAAGC-", "TCTTACCAAGCC", "TCTTGCCAAGCA"]


def command(*arguments):
    with warnings.catch_warnings():
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def fasta(path, rows, names=NAMES):
    path.write_text("".join(f">{x}\n{row}\n" for x, row in zip(names, rows, strict=False)), "utf-8")
    return path


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = set(), set()
        self.handle_starttag = lambda tag, _: self.tags.add(tag)
        self.handle_data = self.texts.add
        self.feed(path.read_text("utf-8"))


def test_a_run_writes_every_name_as_text(tmp_path):
    arguments = "run", fasta(tmp_path / "<i>'.fasta", ROWS), "--out", (out := tmp_path / "out")
    result = command(*arguments, "--warmup=100", "--ess=50", "--asdsf=0.1", "--outgroup", NAMES[3])
    assert result.exit_code == 0
    assert "The targets were met" in result.stdout
    assert all(name in result.stdout for name in NAMES)
    assert phylo.from_arviz(out / "posterior.nc")["tree"].taxa == NAMES
    for name in "trees.nex", "summary.nex":
        theirs = dendropy.Tree.get(path=out / name, schema="nexus")
        assert tuple(theirs.taxon_namespace.labels()) == NAMES
    assert theirs.find_node_with_taxon_label(NAMES[3]).parent_node is theirs.seed_node
    page = Page(out / "report.html")
    assert {*NAMES, "<i>'.fasta", "Fit of the model"} <= page.texts
    assert not {"script", "i"} & page.tags
    assert "rates[5]" in phylo.read_logs(out.glob("chain*.log")).samples

    before = {path: path.read_bytes() for path in out.iterdir()}
    again = command(*arguments)
    assert (again.exit_code, "--resume" in again.stderr) == (1, True)
    assert command("summarize", out / "posterior.nc", "--out", out, "--overwrite").exit_code == 1
    (typo := tmp_path / "typo.py").write_text("def model(alignment): tre")
    with pytest.raises(NameError):
        command(*arguments, "--overwrite", "--model", typo)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_summarize(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trees = wobbling_trees(np.random.default_rng(0), 400, 5).with_batch_shape(2, 200)
    logs = phylo.write_logs(phylo.TimeTree(trees.parent, trees.heights, NAMES), "x")
    result = command("summarize", *logs)
    assert (result.exit_code, "Not converged" in result.stdout) == (3, True)
    page = Page(tmp_path / "x1-summary/report.html")
    assert (set(NAMES) - page.texts, {"script", "i"} & page.tags) == (set(), set())
    assert command("summarize", *logs).exit_code == 1
    with FileLock("x1-summary/.lock"):
        assert "Another command" in command("summarize", *logs, "--overwrite").stderr
    shutil.copy("x1-summary/posterior.nc", "x1.nc")
    assert command("summarize", "x1.nc", "--overwrite", "--ess=20", "--asdsf=1").exit_code == 0


def test_summarize_takes_dates_and_rooting(tmp_path):
    roots = "((a_2000.0[&r=1.0]:1,b_2000.0:1):1,(c_2000.0:1,d_2000.0:1):1);"
    other = "(a_2000.0[&r=1.0]:3,(b_2000.0:2,(c_2000.0:1,d_2000.0:1):1):1);"
    (log := tmp_path / "x.trees").write_text("\n".join([roots, other, other] * 4))
    arguments = "summarize", log, "--out", tmp_path, "--overwrite", "--burn-in=0"
    command(*arguments, "--unrooted")
    assert {*phylo.read_tree(tmp_path / "summary.nex").annotations["posterior"]} == {None, 1.0}
    command(*arguments, "--dates-in-names")
    assert phylo.read_tree(tmp_path / "summary.nex").annotations["date_median"][-1] == 1997
    assert "no column" in command(*arguments, "--ignore=time").stderr
    log.write_text("(a,b,(c,d));" * 9)
    assert command(*arguments).exit_code == 3


@pytest.mark.parametrize(
    ("rows", "options", "substitution", "sites"),
    [
        (["MEFIL", "MEFPQ", "MKFPL"], [], phylo.LG, set()),
        (["0012", "0110", "0?01"], ["--clock-rate=0.1"], phylo.Mk, {"growth"}),
        (["AC" * 30, "CC" * 30, "AG" * 30], [], phylo.GTR, set()),
        (ROWS, ["--dates-in-names", "--population=constant"], phylo.GTR, {"rate", "size"}),
        (
            ROWS,
            ["--dates-in-names", "--population=skygrid", "--clock=relaxed"],
            phylo.GTR,
            {"sigma"},
        ),
    ],
)
def test_the_printed_model_runs(tmp_path, monkeypatch, rows, options, substitution, sites):
    path = fasta(tmp_path / "a'\"{x}.fasta", rows, [f"t|{2000 + 2 * i}.5" for i in range(3)])
    (script := tmp_path / "model.py").write_bytes(
        command("run", path, "--print-model", *options).stdout_bytes
    )

    def trace(_, model, *arguments, checkpoint):
        raise StopIteration(jax.eval_shape(lambda: traced(model, arguments)))

    def traced(model, arguments):
        density, found = log_density(handlers.seed(model, 0), arguments, {}, {})
        assert type(found["alignment"]["fn"].evolution.substitution) is substitution
        assert found["alignment"]["fn"].variable_only == (rows[0] in ("0012", "AC" * 30))
        assert sites <= found.keys()
        return density

    monkeypatch.setattr(phylo, "run_until_converged", trace)
    with pytest.raises(StopIteration):
        runpy.run_path(script, run_name="__main__")


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (["ACGT", "AC", "ACGT"], [], "bad.fasta"),
        (["01", "01"], [], "no character varies"),
        (["ACGT"], [], "one sequence"),
        (ROWS, ["--outgroup=t|201"], "near match"),
        (ROWS, ["--dates-in-names"], "--clock-rate"),
        (ROWS, ["--clock=relaxed"], "need dates"),
        (ROWS, ["--time-limit=soon"], "30m"),
        (ROWS, ["--time-limit=1month"], "30m"),
        (ROWS, ["--resume", "--overwrite"], "not both"),
        (ROWS, ["--model=dated.py"], "come from --dates"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(
    tmp_path, monkeypatch, rows, options, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dated.py").write_text("def model(alignment, tips): ...")
    path = fasta(tmp_path / "bad.fasta", rows, [f"{name}|2010" for name in "tuvwx"])
    result = command("run", path, "--out", tmp_path / "out", *options)
    assert result.exit_code in (1, 2)
    assert message in result.stderr
    assert not (tmp_path / "out").exists()

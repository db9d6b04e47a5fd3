import runpy
import subprocess
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density

import numpyro_phylo as phylo

ROOT = Path(__file__).parent.parent
INFER, SIMULATE = ROOT / "examples/infer_tree.py", ROOT / "examples/simulate_alignment.py"


def run(*arguments):
    command = [sys.executable, "-X", "utf8", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


def test_infers_the_tree_of_the_bundled_alignment(tmp_path):
    result = run(INFER, "--draws=100", "--chains=2", "--out", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    for text in ("r_hat", "divergences", "between chains", "─ willow"):
        assert text in result.stdout

    truth = phylo.parse_newick(runpy.run_path(SIMULATE)["TRUE_TREE"])
    summary = phylo.read_tree(tmp_path / "out/summary.nex")
    assert len(phylo.split_frequencies([truth, summary], min_frequency=1)) >= 7
    samples = phylo.from_arviz(tmp_path / "out/posterior.nc")
    assert samples["tree_length"].mean() == pytest.approx(truth.total_length, rel=0.25)


def test_simulates_an_alignment_like_the_bundled_one(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["simulate", str(tmp_path / "new.fasta")])
    runpy.run_path(SIMULATE)["main"]()
    new, old = map(
        phylo.read_alignment, [tmp_path / "new.fasta", ROOT / "examples/simulated.fasta"]
    )
    assert (new.taxa, new.shape) == (old.taxa, old.shape)


@pytest.mark.parametrize(
    ("rows", "substitution", "num_sites"),
    [
        (["ACGT", "ACGA", "TCGA"], phylo.GTR, 4),
        (["MEFIL", "MEFPQ", "MKFPL"], phylo.LG, 5),
        (["0012", "0110", "0?01"], phylo.Mk, 3),
    ],
)
def test_picks_a_model_for_the_data(tmp_path, rows, substitution, num_sites):
    example = runpy.run_path(INFER)
    (path := tmp_path / "data").write_text("".join(f">t{i}\n{x}\n" for i, x in enumerate(rows)))
    density, trace = log_density(
        handlers.seed(example["model"], 0), [example["read"](path)], {}, {}
    )
    sites = trace["alignment"]["fn"]
    assert np.isfinite(density)
    assert type(sites.evolution.substitution) is substitution
    assert (sites.batch_shape, sites.variable_only) == ((num_sites,), substitution is phylo.Mk)


def test_a_split_that_one_chain_lacks_counts_as_a_difference():
    trees = phylo.stack_trees(map(phylo.parse_newick, ["(a,b,(c,d));", "(a,b,c,d);"]))
    chains = trees[np.array([[0, 0, 0, 1], [1, 1, 1, 1]])]
    assert runpy.run_path(INFER)["largest_split_difference"](chains) == 0.75


@pytest.mark.parametrize("text", [">a\nACGT\n>b\nAC\n>c\nACGT\n", ">a\n01\n>b\n01\n", None])
def test_bad_input_gives_one_line(tmp_path, text):
    if text:
        (tmp_path / "bad.fasta").write_text(text)
    result = run(INFER, tmp_path / "bad.fasta")
    assert result.returncode == 1
    assert "bad.fasta" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.fixture
def quickstart(tmp_path, monkeypatch):
    """A copy of the script whose commands are only recorded, and fail while `broken` is set."""
    for name in ("quickstart.py", "pyproject.toml"):
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    spec = spec_from_file_location("quickstart", tmp_path / "quickstart.py")
    spec.loader.exec_module(script := module_from_spec(spec))
    script.installs, script.broken = 0, False

    def call(command, cwd=None):
        script.PYTHON.parent.mkdir(parents=True, exist_ok=True)
        script.PYTHON.touch()
        script.installs += "install" in command
        return int(script.broken and "install" in command)

    monkeypatch.setattr(subprocess, "call", call)
    return script


def test_quickstart_installs_only_when_it_must(quickstart):
    assert quickstart.main("unknown") == 2
    assert quickstart.installs == 0
    assert quickstart.main("infer") == quickstart.main("test", "-x") == 0
    assert quickstart.installs == 1

    (quickstart.ROOT / "pyproject.toml").write_text("# changed")
    quickstart.broken = True
    with pytest.raises(SystemExit, match="install failed"):
        quickstart.main("infer")
    quickstart.broken = False
    assert quickstart.main("infer") == quickstart.main("infer") == 0
    assert quickstart.installs == 3


def test_quickstart_explains_an_old_python(monkeypatch):
    with pytest.raises(SystemExit, match=r"3\.11 or later"), monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, 10, 0))
        runpy.run_path(ROOT / "quickstart.py")


def test_the_custom_move_is_reported_beside_the_others(capsys):
    runpy.run_path(ROOT / "examples/custom_move.py")["main"]()
    rows = capsys.readouterr().out.splitlines()
    assert rows[-1].split()[:2] == ["swap_taxa", "5250"]

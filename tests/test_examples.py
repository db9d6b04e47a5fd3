import os
import runpy
import shutil
import subprocess
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest

import numpyro_phylo as phylo

ROOT = Path(__file__).parent.parent
SIMULATE = ROOT / "examples/simulate_alignment.py"


def test_simulates_an_alignment_like_the_bundled_one(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["simulate", str(tmp_path / "new.fasta")])
    runpy.run_path(SIMULATE)["main"]()
    new, old = map(
        phylo.read_alignment, [tmp_path / "new.fasta", ROOT / "examples/simulated.fasta"]
    )
    assert (new.taxa, new.shape) == (old.taxa, old.shape)


@pytest.fixture
def quickstart(tmp_path, monkeypatch):
    """A copy of the script whose commands are only recorded, and fail while `broken` is set."""
    for name in ("quickstart.py", "pyproject.toml", ".python-version"):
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
    monkeypatch.setattr(os, "execv", lambda _, command: call(command))
    return script


def test_quickstart_installs_only_when_it_must(quickstart):
    assert quickstart.main("unknown") == 2
    assert quickstart.installs == 0
    assert quickstart.main("run") == quickstart.main("test", "-x") == 0
    assert quickstart.installs == 1

    (quickstart.ROOT / "pyproject.toml").write_text("# changed")
    quickstart.broken = True
    with pytest.raises(SystemExit, match="install failed"):
        quickstart.main("run")
    quickstart.broken = False
    assert quickstart.main("run") == quickstart.main("run") == 0
    assert quickstart.installs == 3


def test_quickstart_finds_its_python_or_says_which_it_needs(quickstart, monkeypatch):
    monkeypatch.setattr(sys, "version", "3.10.0")
    monkeypatch.setattr(shutil, "which", {"python3.14": "found"}.get)
    assert quickstart.interpreter() == "found"
    monkeypatch.setattr(shutil, "which", {}.get)
    with pytest.raises(SystemExit, match=r"needs Python 3\.14, and this is 3\.10"):
        quickstart.main("run")


def test_the_custom_move_is_reported_beside_the_others(capsys):
    runpy.run_path(ROOT / "examples/custom_move.py")["main"]()
    rows = capsys.readouterr().out.splitlines()
    assert rows[-1].split()[:2] == ["swap_taxa", "5250"]

"""One example is run in full. In the others, the simulated truth stands in for the fit."""

import importlib
import runpy
import sys

import jax
import matplotlib
import numpy as np
import numpyro
import pytest
from numpyro.infer.util import log_density

import numpyro_phylo as phylo
from examples.dated import cases, common, outbreaks, renewal

matplotlib.use("agg")


def run(monkeypatch, name, *arguments):
    monkeypatch.setattr(numpyro, "set_host_device_count", lambda _: None)
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    path = importlib.import_module(f"examples.dated.{name}").__file__
    runpy.run_path(path, run_name="__main__")


@pytest.mark.parametrize("name", ["flu_skygrid", "hcv_egypt", "seir", "phylogeography"])
def test_the_simulated_truth_fits_the_model_and_is_drawn(name, monkeypatch, tmp_path):
    truth, simulate = {}, common.simulate

    def remember(*arguments):
        truth.update(simulate(*arguments))
        return truth

    def fit(_, model, *arguments):
        assert np.isfinite(jax.jit(lambda: log_density(model, arguments, {}, truth)[0])())
        return jax.tree.map(lambda x: np.stack([x, x]), truth)

    monkeypatch.setattr(common, "simulate", remember)
    monkeypatch.setattr(common, "fit", fit)
    run(monkeypatch, name, "--figure", tmp_path / "figure.png")
    assert (tmp_path / "figure.png").stat().st_size > 5000


@pytest.mark.slow
def test_the_renewal_example_finds_r_from_files(monkeypatch, tmp_path):
    tips, truth = renewal.simulated(0)
    weeks = truth["weeks"]
    names = [f"s{i}|{phylo.calendar_date(date)}" for i, date in enumerate(tips.midpoints)]
    rows = ["".join("ACGT"[code] for code in row) for row in np.asarray(truth["alignment"]).T]
    (tmp_path / "a.fasta").write_text(
        "".join(f">{names[i]}\n{rows[i]}\n" for i in range(0, 100, 9))
    )
    starts = [phylo.calendar_date(2024.001) + np.timedelta64(7 * i, "D").item() for i in range(41)]
    lines = [f"{start};{count};0\n" for start, count in zip(starts, weeks.counts, strict=True)]
    (tmp_path / "cases.csv").write_text("".join(["week;north;south\n", *lines[::-1]]))

    drawn, draw = {}, cases.draw_epidemic
    monkeypatch.setattr(cases, "draw_epidemic", lambda *x: drawn.update(x[1]) or draw(*x))
    files = tmp_path / "a.fasta", "--cases", tmp_path / "cases.csv", "--figure", tmp_path / "r.png"
    run(monkeypatch, "renewal", *files, "--chains=1", "--draws=200")
    np.testing.assert_allclose(np.median(drawn["R"], 0)[12:36], truth["R"][12:36], rtol=0.25)
    with pytest.raises(SystemExit):
        run(monkeypatch, "renewal", *files)  # The figure would be overwritten.


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("week,n\n2020-01-06,1\n2020-01-20,2\n", "one week apart"),
        ("week,n\n2020-01-06,1\n2020-01-13,\n", "whole number"),
        ("week,n\n2021-01-04,1\n2021-01-11,2\n", "a month before"),
    ],
)
def test_faulty_counts_are_explained(tmp_path, text, message):
    (tmp_path / "cases.csv").write_text(text)
    with pytest.raises(phylo.InputError, match=message):
        cases.read_weeks(tmp_path / "cases.csv", common.tips_at([2020.0, 2020.5]))


def test_an_outbreak_has_the_tree_of_its_transmissions():
    """Person 0 infects 1 and then 2, and 1 infects 3."""
    tips, infected = common.tips_at([10.0, 9.0, 8.0]), np.array([9.0, 7.0, 5.0, 4.0])
    tree = outbreaks.sampled_tree(tips, [3, 1, 2], np.array([-1, 0, 0, 1]), infected)
    assert (tree.mrca_height(tips.taxa[:2]), tree.root_height) == (4.0, 7.0)

import errno
import shutil
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random

import numpyro_phylo as phylo
from numpyro_phylo.mcmc.chains import Chains
from numpyro_phylo.runs import until_converged
from numpyro_phylo.runs.progress import Progress, Record
from tests import reference

ALIGNMENT = reference.random_alignment(list("abcde"), 6)
TARGETS = phylo.Targets(ess=550, asdsf=0.05)


def model(alignment, factor=2):
    tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa, dist.Exponential(10.0)))
    numpyro.deterministic("twice", factor * tree.total_length)
    numpyro.sample("alignment", phylo.PhyloCTMC(tree, phylo.JC69(), 6), obs=alignment)


@pytest.fixture(scope="module")
def run():
    """All these runs share one compilation, and are thinned early."""
    chains = Chains(phylo.TreeNUTS(model), [ALIGNMENT], {}, 50, Record.of)

    def run(checkpoint, alignment=ALIGNMENT, seed=0, model=model, **options):
        options = {"targets": TARGETS, "num_warmup": 50, "checkpoint": checkpoint} | options
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(until_converged, "Chains", lambda *_: chains)
            patch.setattr(until_converged, "_most_draws", lambda *_: 400)
            return phylo.run_until_converged(random.key(seed), model, alignment, **options)

    return run


@pytest.fixture(scope="module")
def undisturbed(run, tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "checkpoint.nc"
    return run(path, num_chains=2), path


def assert_same(found, expected):
    assert found.num_iterations == expected.num_iterations
    both = [(each.samples, each.stats) for each in (found, expected)]
    jax.tree.map(np.testing.assert_array_equal, *both)


def test_runs_until_the_targets_are_met(undisturbed):
    result, path = undisturbed
    assert (result.stopped_by, result.converged) == ("targets", True)
    assert result.num_iterations > 500 > result.shape[1]
    assert phylo.diagnose(path, TARGETS)
    assert not np.array_equal(*result["twice"])
    np.testing.assert_allclose(result["twice"], 2 * result.trees.total_length)
    expected = numpyro.infer.util.log_density(model, [ALIGNMENT], {}, {"tree": result.trees[1, 7]})
    assert result.stats["lp"][1, 7] == pytest.approx(expected[0])
    assert "log_likelihood" in phylo.to_arviz(result)


def test_a_run_that_is_stopped_again_and_again_gives_the_same_draws(
    run, undisturbed, tmp_path, monkeypatch
):
    first = run(path := tmp_path / "checkpoint.nc", time_limit=1e-9, num_chains=2)
    assert (first.stopped_by, first.converged, first.shape) == ("time limit", False, (2, 0))
    assert "time limit" in str(first)
    advance = until_converged._Runner._advance
    for stop, error in (100, KeyboardInterrupt), (520, KeyboardInterrupt), (570, SystemExit):

        def fragile(self, size, stop=stop, error=error):
            if self.progress.done > stop:
                raise error
            advance(self, min(size, 17))

        with monkeypatch.context() as patch, pytest.raises(error):
            patch.setattr(until_converged._Runner, "_advance", fragile)
            run(path)
        assert phylo.Posterior.of(path).shape[1] > 100
    assert_same(run(path), undisturbed[0])
    assert_same(run(path), undisturbed[0])


def test_thinning_keeps_evenly_spaced_iterations():
    progress = Progress([None], [], -3)
    for start in range(-2, 100, 7):
        record = Record({"i": start + np.arange(7)}, {})
        progress = progress.extended([(None, record)]).thinned(20)
    assert progress.posterior(None)["i"].tolist() == [list(range(8, 103, 8))]


def test_a_full_disk_leaves_the_checkpoint_whole(run, undisturbed, tmp_path, monkeypatch):
    def fill(path, content):
        with open(path, "wb") as file:
            file.write(content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    path = Path(shutil.copy(undisturbed[1], tmp_path))
    monkeypatch.setattr(Path, "write_bytes", fill)
    with pytest.raises(OSError, match=r"No space left.*checkpoint\.nc"):
        run(path, targets=phylo.Targets(ess=1e6))
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [undisturbed[1].read_bytes()]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "another seed"),
        ({"num_warmup": 60}, "another warm-up"),
        ({"num_chains": 3}, "2 chains"),
        ({"alignment": reference.random_alignment(list("abcde"), 6, seed=1)}, "other data"),
    ],
)
def test_refuses_the_checkpoint_of_another_run(run, undisturbed, change, message):
    with pytest.raises(phylo.InputError, match=message):
        run(undisturbed[1], **change)


@pytest.mark.parametrize(
    "edit",
    [
        lambda: (model(ALIGNMENT), numpyro.factor("met so far", 0.0)),
        lambda: model(ALIGNMENT, factor=3),
    ],
)
def test_refuses_the_checkpoint_of_an_edited_model(run, undisturbed, edit):
    with pytest.raises(phylo.InputError, match="another model"):
        run(undisturbed[1], model=lambda _: edit())


def test_refuses_a_file_of_results(run, undisturbed, tmp_path):
    phylo.to_arviz(undisturbed[0].trees).to_netcdf(path := tmp_path / "posterior.nc")
    with pytest.raises(phylo.InputError, match="not a checkpoint"):
        run(path)

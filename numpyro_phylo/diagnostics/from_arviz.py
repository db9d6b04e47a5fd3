"""From ArviZ's container, or its netCDF file, back to samples."""

import os
from typing import Any

import numpy as np

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.diagnostics.stored_trees import DERIVED, SAMPLE_DIMS, SITE, trees_from_dataset
from numpyro_phylo.trees.tree import Tree

Samples = dict[str, Any]


def from_arviz(data: Any, group_by_chain: bool = False) -> dict[str, Any]:
    """The samples that `to_arviz` stored, trees included, as `MCMC.get_samples` gives them.

    :param data: the result of `to_arviz`, any selection of its chains and draws, or the path of a
        netCDF file that it was written to.
    :param group_by_chain: whether the leading axes are (chains, draws), and not one axis for both.
    """
    samples, _ = stored_draws(data)
    return samples if group_by_chain else {name: pooled(x) for name, x in samples.items()}


def stored_draws(data: Any) -> tuple[Samples, Samples]:
    """The samples and the sampler's statistics, by chain."""
    if not isinstance(data, str | os.PathLike):
        return _draws(data, "the ArviZ data")
    with open_netcdf(os.fspath(data)) as opened:
        return _draws(opened, os.fspath(data))


def open_netcdf(path: str) -> Any:
    import xarray

    try:
        # An absolute path is never taken for an address.
        return xarray.open_datatree(os.path.abspath(os.path.expanduser(path)), engine="h5netcdf")
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else "It is not a whole netCDF-4 file"
        raise InputError(f"Cannot read {path}. {reason}.") from None


def pooled(value: Any) -> Any:
    """With one axis in place of those for chains and draws."""
    if isinstance(value, Tree):
        num_chains, num_draws, *rest = value.batch_shape
        return value.with_batch_shape(num_chains * num_draws, *rest)
    return value.reshape(value.shape[0] * value.shape[1], *value.shape[2:])


def _draws(data: Any, source: str) -> tuple[Samples, Samples]:
    if not hasattr(data, "posterior"):
        raise InputError(f"{source} has no posterior group. Expected the result of to_arviz.")
    groups = {name: data[name] for name in ("posterior", "trees", "sample_stats") if name in data}
    groups = {name: _with_sample_dims(group) for name, group in groups.items()}
    posterior = groups["posterior"]
    samples = _arrays(posterior)
    if trees := groups.get("trees"):
        if not all(np.array_equal(trees[dim], posterior[dim]) for dim in SAMPLE_DIMS):
            raise InputError(
                f"{source}: the posterior and the trees have different chains or draws. Select "
                "from all groups at once, as in data.sel(draw=slice(100, None))."
            )
        samples |= trees_from_dataset(trees, source)
    return samples, _arrays(groups["sample_stats"]) if "sample_stats" in groups else {}


def _arrays(dataset: Any) -> Samples:
    return {
        variable.attrs.get(SITE, key): variable.transpose(*SAMPLE_DIMS, ...).values
        for key, variable in dataset.data_vars.items()
        if DERIVED not in variable.attrs
    }


def _with_sample_dims(group: Any) -> Any:
    """A dataset with the axes that selecting a single chain or draw has removed."""
    dataset = getattr(group, "dataset", group)
    return dataset.expand_dims([dim for dim in SAMPLE_DIMS if dim not in dataset.dims])

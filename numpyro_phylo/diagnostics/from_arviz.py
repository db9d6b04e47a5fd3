"""From ArviZ's container, or its netCDF file, back to samples."""

import os
from typing import Any

import jax
import numpy as np

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.diagnostics.stored_trees import SAMPLE_DIMS, SITE, trees_from_dataset


def from_arviz(data: Any, group_by_chain: bool = False) -> dict[str, Any]:
    """The samples that `to_arviz` stored, trees included, as `MCMC.get_samples` gives them.

    :param data: the result of `to_arviz`, any selection of its chains and draws, or the path of a
        netCDF file that it was written to.
    :param group_by_chain: whether the leading axes are (chains, draws), and not one axis for both.
    """
    if isinstance(data, str | os.PathLike):
        return _from_file(os.fspath(data), group_by_chain)
    return _samples(data, "the ArviZ data", group_by_chain)


def _from_file(path: str, group_by_chain: bool) -> dict[str, Any]:
    import xarray

    try:
        # An absolute path is never taken for an address.
        data = xarray.open_datatree(os.path.abspath(os.path.expanduser(path)), engine="h5netcdf")
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else "It is not a whole netCDF-4 file"
        raise InputError(f"Cannot read {path}. {reason}.") from None
    with data:
        return _samples(data, path, group_by_chain)


def _samples(data: Any, source: str, group_by_chain: bool) -> dict[str, Any]:
    if not hasattr(data, "posterior"):
        raise InputError(f"{source} has no posterior group. Expected the result of to_arviz.")
    groups = {name: data[name] for name in ("posterior", "trees") if name in data}
    groups = {name: _with_sample_dims(group) for name, group in groups.items()}
    posterior = groups["posterior"]
    samples = {
        variable.attrs.get(SITE, key): variable.transpose(*SAMPLE_DIMS, ...).values
        for key, variable in posterior.data_vars.items()
    }
    if trees := groups.get("trees"):
        if not all(np.array_equal(trees[dim], posterior[dim]) for dim in SAMPLE_DIMS):
            raise InputError(
                f"{source}: the posterior and the trees have different chains or draws. Select "
                "from all groups at once, as in data.sel(draw=slice(100, None))."
            )
        samples |= trees_from_dataset(trees, source)
    if group_by_chain:
        return samples
    size = posterior.sizes["chain"] * posterior.sizes["draw"]
    return jax.tree.map(lambda draws: draws.reshape(size, *draws.shape[2:]), samples)


def _with_sample_dims(group: Any) -> Any:
    """A dataset with the axes that selecting a single chain or draw has removed."""
    dataset = getattr(group, "dataset", group)
    return dataset.expand_dims([dim for dim in SAMPLE_DIMS if dim not in dataset.dims])

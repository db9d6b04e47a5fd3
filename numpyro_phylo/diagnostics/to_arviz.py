"""From a run, weighted draws from a guide or another program's logs, to ArviZ's container."""

import copy
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import numpyro
from numpyro.distributions import Unit
from numpyro.infer import MCMC

from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.traits import Traits
from numpyro_phylo.diagnostics.posterior import Draws, Posterior
from numpyro_phylo.diagnostics.stored_trees import (
    DERIVED,
    SAMPLE_DIMS,
    SITE,
    trees_to_dataset,
    variable_name,
)
from numpyro_phylo.diagnostics.traces import topological_traces
from numpyro_phylo.diagnostics.weighted_draws import WeightedDraws
from numpyro_phylo.distributions.phylo_ctmc import PhyloCTMC
from numpyro_phylo.io.files import FilePath, write_bytes
from numpyro_phylo.target.model import Model, Values
from numpyro_phylo.target.sites import Site, Trace, is_latent, unwrap
from numpyro_phylo.trees.time_tree import summaries
from numpyro_phylo.trees.tree import trees_among

if TYPE_CHECKING:
    from xarray import Dataset


def to_arviz(
    mcmc: Draws,
    *,
    log_likelihood: bool = True,
    join_partitions: bool = True,
    coords: Mapping[str, Any] | None = None,
    dims: Mapping[str, Sequence[str]] | None = None,
) -> Any:
    """The run as `az.from_numpyro` gives it, but with its trees in the group "trees".

    The posterior holds each tree's total length, under the site's name plus "_length". A dated
    tree also has "_root_height" and "_root_date". If the topology varies, "_distance" and
    "_worst_split" follow it, so that `az.summary` shows chains that are stuck.

    :param mcmc: a finished run, a `Posterior`, or the result of `reweight`, which is resampled as
        one chain.
    :param log_likelihood: whether to compute the log likelihood of every site at every draw, which
        `az.loo` needs. It takes 8 bytes for each.
    :param join_partitions: whether the log likelihoods of several `PhyloCTMC` sites become the one
        variable "sites", so that `az.loo` covers them all.
    :param coords: labels for dimensions, as in ArviZ.
    :param dims: names for the dimensions of posterior variables, as in ArviZ. Plates name theirs.
    """
    posterior = Posterior.of(mcmc)
    samples, model, traces = posterior.samples, posterior.model, topological_traces(posterior)
    trace = model.trace_draw(samples, (0, 0)) if model else {}
    # ArviZ needs some variable, and trees without lengths may give none.
    arrays = (posterior.parameters | traces) or summaries(trees_among(samples))
    axes = {
        name: _axis_names(trace[name], value.shape[2:])
        for name, value in arrays.items()
        if name in trace
    }
    data = _convert(mcmc, arrays, posterior.stats, axes | dict(dims or {}), coords)
    for name in traces:
        data.posterior[variable_name(name)].attrs[DERIVED] = 1

    # A factor is an observed site too, but it holds no data to leave out or to predict.
    observed = {
        name: site
        for name, site in trace.items()
        if site.get("is_observed") and not isinstance(unwrap(site["fn"]), Unit)
    }
    groups = {"trees": trees_to_dataset(trees_among(samples))}
    groups["observed_data"] = _observed_data(observed)
    if log_likelihood and model and observed:
        values = _log_likelihoods(model, samples, trace)
        groups["log_likelihood"] = _log_likelihood_group(values, observed, join_partitions)
    for name, group in groups.items():
        if group.data_vars:
            _add_group(data, name, group, coords or {})
    return data


def write_netcdf(data: Any, path: FilePath) -> None:
    """Build the file in memory, since HDF5 does not recover from a full disk."""
    with data.to_netcdf(engine="h5netcdf") as content:
        write_bytes(content, path)


def _convert(
    mcmc: Any, arrays: Values, stats: Values, dims: Values, coords: Mapping[str, Any] | None
) -> Any:
    """Let ArviZ make its container, with the posterior and the sampler's statistics."""
    import arviz

    sites = {variable_name(name): name for name in arrays}
    if clashes := [name for name in arrays if sites[variable_name(name)] != name]:
        raise ValueError(
            f"Sites {clashes[0]!r} and {sites[variable_name(clashes[0])]!r} would have one name in "
            "ArviZ, where '/' becomes '.'. Rename one."
        )
    posterior = {key: arrays[name] for key, name in sites.items()}
    options: Values = {
        "coords": coords,
        "dims": {variable_name(k): list(x) for k, x in dims.items()},
    }
    if isinstance(mcmc, MCMC):
        # Without a model, ArviZ does not draw from the prior to learn what the trace has told us.
        run = copy.copy(mcmc)
        run.sampler, run.get_samples = SimpleNamespace(model=None), lambda **_: posterior
        data = arviz.from_numpyro(run, log_likelihood=False, pred_dims={}, **options)
    else:
        groups = {"posterior": posterior} | ({"sample_stats": stats} if stats else {})
        data = arviz.from_dict(groups, **options)
    if isinstance(mcmc, WeightedDraws):
        figures = "pareto_k", "ess", "missed_mass"
        data.posterior.attrs |= {f"importance_{name}": getattr(mcmc, name) for name in figures}
    for key, name in sites.items():
        data.posterior[key].attrs[SITE] = name
    return data


def _add_group(data: Any, name: str, group: Dataset, coords: Mapping[str, Any]) -> None:
    labels = {dim: np.arange(size) for dim, size in group.sizes.items()}
    labels |= {dim: index.values for dim, index in data.posterior.coords.items()} | dict(coords)
    unlabelled = {dim: labels[dim] for dim in group.dims if dim not in group.coords}
    data[name] = group.assign_coords(unlabelled)


def _axis_names(site: Site, shape: tuple[int, ...], event_dim: int | None = None) -> list[str]:
    """Name the axes of a site's value, or with `event_dim=0` those of its log probability."""
    name, plates = variable_name(site["name"]), site["cond_indep_stack"]
    names = [f"{name}_dim_{axis}" for axis in range(len(shape))]
    if site["type"] == "deterministic":
        num_batch_axes = min(max((-plate.dim for plate in plates), default=0), len(shape))
    else:
        num_batch_axes = len(shape) - (site["fn"].event_dim if event_dim is None else event_dim)
    own = list(site.get("infer", {}).get("event_dims", []))
    if _is_alignment(site) and site["fn"].event_dim == 1:
        own, start = own or [f"{name}_taxon"], num_batch_axes - 1
        names[start] = f"{name}_site"
    if event_dim is None and len(own) == len(shape) - num_batch_axes:
        names[num_batch_axes:] = own
    for plate in plates:
        if (axis := num_batch_axes + plate.dim) >= 0 and shape[axis] == plate.size:
            names[axis] = variable_name(plate.name)
    return names


def _is_alignment(site: Site) -> bool:
    return site["type"] == "sample" and isinstance(unwrap(site["fn"]), PhyloCTMC)


def _observed_data(observed: Trace) -> Dataset:
    import xarray

    group = xarray.Dataset()
    for name, site in observed.items():
        value = site["value"]
        axes = _axis_names(site, np.shape(value))
        group[variable_name(name)] = axes, np.asarray(value)
        if isinstance(value, Alignment | Traits):
            group.coords[axes[isinstance(value, Alignment)]] = np.array(value.taxa, dtype=str)
    return group


def _log_likelihoods(model: Model, samples: Values, trace: Trace) -> Values:
    latent = [name for name, site in trace.items() if is_latent(site)]
    if missing := [name for name in latent if name not in samples]:
        raise ValueError(
            f"The run has no draws of {missing}, which the log likelihood may depend on. Use "
            "to_arviz(mcmc, log_likelihood=False), or sample them with TreeNUTS."
        )
    draws = jax.device_put({name: samples[name] for name in latent})
    return jax.device_get(numpyro.infer.log_likelihood(model.run, draws, batch_ndims=2))


def _log_likelihood_group(values: Values, observed: Trace, join_partitions: bool) -> Dataset:
    import xarray

    group = xarray.Dataset()
    partitions = [name for name, site in observed.items() if _is_alignment(site)]
    joined = partitions if join_partitions and len(partitions) > 1 else []
    if joined and "sites" in observed.keys() - joined:
        raise ValueError('Site "sites" needs another name, or use join_partitions=False.')
    if joined:
        parts = [values[name].reshape(*values[name].shape[:2], -1) for name in joined]
        names = np.repeat(np.array(joined, dtype=str), [part.shape[-1] for part in parts])
        group["sites"] = (*SAMPLE_DIMS, "site"), np.concatenate(parts, axis=-1)
        group.coords["partition"] = "site", names
    for name, site in observed.items():
        if name not in joined:
            axes = _axis_names(site, values[name].shape[2:], event_dim=0)
            group[variable_name(name)] = (*SAMPLE_DIMS, *axes), values[name]
    return group

"""What this process runs on."""

import os
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, PartitionSpec


def num_cores() -> int:
    """Those that this process may use, which on a cluster are not all that the machine has."""
    return os.process_cpu_count() or 1


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def with_axis(mesh: Mesh, name: str) -> Mesh:
    """The mesh with automatic axes, which leave the types of arrays as they are."""
    if name not in getattr(mesh, "axis_names", ()):
        raise ValueError(
            f"Expected a mesh with an axis {name!r}, such as "
            f"jax.make_mesh((jax.device_count(),), ({name!r},)), found {mesh!r}."
        )
    return Mesh(mesh.devices, mesh.axis_names, axis_types=(AxisType.Auto,) * len(mesh.axis_names))


def on_every_device(function: Callable[..., Any], mesh: Mesh) -> Callable[..., Any]:
    """Each gets all the arguments, and must give the same results. Chains may be there already."""
    if jax.sharding.get_abstract_mesh().manual_axes:
        return function
    whole = PartitionSpec()
    return jax.shard_map(function, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)

"""Trees as an xarray dataset. Files hold this format, so every version must stay readable.

docs/results.md describes it.
"""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import checked_taxa
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree, as_floats

if TYPE_CHECKING:
    from xarray import Dataset

FORMAT_VERSION = 1
SAMPLE_DIMS = ("chain", "draw")
#: The attribute of a variable that holds the name of its NumPyro site.
SITE = "numpyro_site"
#: The attribute of a variable that is worked out from the trees, and is no site.
DERIVED = "topological_trace"

# For each kind of tree, the variable that holds its times, and that variable's last dimension.
_KINDS = {"unrooted": ("branch_lengths", "branch"), "dated": ("heights", "node")}


def variable_name(site: str) -> str:
    """`handlers.scope` puts a slash in a site's name, which netCDF takes for a group."""
    return site.replace("/", ".")


def trees_to_dataset(trees: Mapping[str, Tree]) -> Dataset:
    """Store each site's trees, whose batch shape starts with (chains, draws)."""
    import xarray

    dataset = xarray.Dataset(attrs={"format_version": FORMAT_VERSION})
    for site, tree in trees.items():
        name = variable_name(site)
        batch = *SAMPLE_DIMS, *(f"{name}_dim_{i}" for i in range(len(tree.batch_shape) - 2))
        attrs: dict[str, Any] = {SITE: site, "tree_kind": "unrooted"}
        if isinstance(tree, TimeTree):
            attrs |= {"tree_kind": "dated", "present": tree.present}
        parent, (times, last) = np.asarray(tree.parent, np.int32), _KINDS[attrs["tree_kind"]]
        dataset[f"{name}_parent"] = (*batch, f"{name}_node"), parent, attrs
        dataset[f"{name}_{times}"] = (*batch, f"{name}_{last}"), np.asarray(getattr(tree, times))
        dataset.coords[f"{name}_taxon"] = np.array(tree.taxa, dtype=str)
        for i, (key, values) in enumerate(tree.annotations.items()):
            stored, labels = _encoded(values)
            variable = f"{name}_annotation_{i}"
            dataset[variable] = (*batch, f"{name}_node"), stored, {"key": key}
            if labels:
                dataset.coords[f"{variable}_value"] = np.array(labels, dtype=object)
    return dataset


def _encoded(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Floats, with NaN for none, or else positions in a list of values as JSON."""
    if (values := as_floats(values)).dtype == float:
        return values, []
    codes: dict[tuple[type, Any], int] = {}
    found = (codes.setdefault((type(value), value), len(codes)) for value in values.flat)
    return np.fromiter(found, np.int32).reshape(values.shape), [json.dumps(x) for _, x in codes]


def _decoded(dataset: Any, variable: str) -> np.ndarray:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    stored = dataset[variable].transpose(*SAMPLE_DIMS, ...).values
    if stored.dtype.kind == "f":
        return stored
    labels = dataset.coords[f"{variable}_value"].values
    return np.fromiter((frozen(json.loads(label)) for label in labels), object)[stored]


def arrays_to_dataset(arrays: Mapping[str, Any]) -> Dataset:
    """Store arrays whose shapes start with (chains, draws)."""
    import xarray

    dataset = xarray.Dataset()
    for site, values in arrays.items():
        name = variable_name(site)
        dims = *SAMPLE_DIMS, *(f"{name}_dim_{i}" for i in range(values.ndim - 2))
        dataset[name] = dims, values, {SITE: site}
    return dataset


def trees_from_dataset(dataset: Any, source: str) -> dict[str, Tree]:
    """Each site's trees, with a batch shape that starts with (chains, draws)."""
    version = dataset.attrs.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{source} holds trees in format {version}, and this release reads formats up to "
            f"{FORMAT_VERSION}. Upgrade numpyro-phylo."
        )
    trees = {}
    for key, variable in dataset.data_vars.items():
        if key.endswith("_parent"):
            site = variable.attrs.get(SITE, name := key.removesuffix("_parent"))
            trees[site] = _read_tree(dataset, name, f"{source} (site {site!r})")
    return trees


def _read_tree(dataset: Any, name: str, source: str) -> Tree:
    attrs = dataset[f"{name}_parent"].attrs
    if (kind := attrs.get("tree_kind")) not in _KINDS:
        raise InputError(f"{source} holds trees of unknown kind {kind!r}. Upgrade numpyro-phylo.")
    try:
        present = float(attrs["present"]) if kind == "dated" else None
        parent, times = (
            dataset[f"{name}_{part}"].transpose(*SAMPLE_DIMS, ..., f"{name}_{last}").values
            for part, last in [("parent", "node"), _KINDS[kind]]
        )
        names = dataset.coords[f"{name}_taxon"].values.tolist()
        annotations = {
            variable.attrs["key"]: _decoded(dataset, key)
            for key, variable in dataset.data_vars.items()
            if key.rpartition("_")[0] == f"{name}_annotation" and "key" in variable.attrs
        }
    except (KeyError, ValueError) as error:
        raise InputError(f"{source}: part of the stored trees is missing. {error}") from None
    taxa, root = checked_taxa(names, source), parent.shape[-1] - 1
    is_sound = (
        times.shape == (*parent.shape[:-1], root + (present is not None))
        and (parent[..., -1] == -1).all()
        and ((parent >= -1) & (parent <= root)).all()
        # The lowest parent is the first inner node, or the second tip of a tree of one branch.
        and parent[parent >= 0].min(initial=root) == min(len(taxa), root)
    )
    if parent.size and not is_sound:
        raise InputError(
            f"{source}: the stored arrays are not trees on {len(taxa)} taxa. Select only along "
            "chain and draw."
        )
    if present is None:
        return Tree(parent.astype(np.int32), times, taxa, annotations, source)
    return TimeTree(parent.astype(np.int32), times, taxa, present, annotations, source)

"""A run's progress as a netCDF file: the draws as ArviZ has them, and a group for the sampler."""

import glob
import hashlib
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array, random
from numpyro.util import is_prng_key

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.diagnostics.from_arviz import open_netcdf, stored_draws
from numpyro_phylo.diagnostics.stored_trees import arrays_to_dataset, trees_to_dataset
from numpyro_phylo.diagnostics.to_arviz import write_netcdf
from numpyro_phylo.io.files import DRAFT_NAME_LENGTH, remove_drafts
from numpyro_phylo.mcmc.state import TreeNUTSState
from numpyro_phylo.runs.progress import Progress, Record, fingerprints, swapped, trace_at
from numpyro_phylo.target.model import Model
from numpyro_phylo.trees.tree import trees_among

_COUNTS = "done", "next_check", "thinning"
_MODEL = "model or other data"
_ROUNDING = 1e-10


class Checkpoint:
    """The file of one run, which is known by its key, its warm-up and its model."""

    def __init__(
        self, path: Path, rng_key: Array, num_warmup: int, model: Model, like: TreeNUTSState
    ) -> None:
        """`like` is any state of the run."""
        self.path, self._model, self._like = path, model, like
        self._identity = {
            "seed": str(random.key_data(rng_key).tolist()),
            "warm-up": str(num_warmup),
            "release of numpyro-phylo": version("numpyro-phylo"),
            _MODEL: _layout(model, like),
        }

    def save(self, progress: Progress) -> None:
        """The old file is replaced only once the new one is whole."""
        import xarray

        posterior = progress.posterior(self._model)
        trees = trees_among(posterior.samples)
        arrays = {name: x for name, x in posterior.samples.items() if name not in trees}
        attrs = self._identity | {name: getattr(progress, name) for name in _COUNTS}
        states = np.stack([np.concatenate(_as_bytes(state)) for state in progress.states])
        sampler = {"state": (("chain", "byte"), states), "fingerprint": ("x", progress.fingerprint)}
        groups = {
            "posterior": arrays_to_dataset(arrays),
            "sample_stats": arrays_to_dataset(posterior.stats),
            "trees": trees_to_dataset(trees),
            "sampler": xarray.Dataset(sampler, attrs=attrs),
        }
        remove_drafts(self.path.resolve().parent, glob.escape(self.path.name[:DRAFT_NAME_LENGTH]))
        write_netcdf(xarray.DataTree.from_dict(groups), self.path)

    def load(self, num_chains: int | None) -> Progress:
        with open_netcdf(str(self.path)) as data:
            if "sampler" not in data:
                raise InputError(f"{self.path} is not a checkpoint. Give another file's name.")
            attrs, draws = data["sampler"].attrs, swapped(Record(*stored_draws(data)))
            rows, fingerprint = (data["sampler"][name].values for name in ("state", "fingerprint"))
        for name, value in self._identity.items():
            self._require(attrs.get(name) == value, f"another {name}")
        self._require(num_chains in (None, len(rows)), f"{len(rows)} chains")

        states = [_from_bytes(row, self._like) for row in rows]
        records = list(map(jax.jit(lambda state: Record.of(self._model, state)), states))
        self._require(
            len({jax.tree.structure(each) for each in (records[0], draws)}) == 1
            and np.allclose(fingerprints(records), fingerprint, _ROUNDING, 0.0, equal_nan=True),
            f"another {_MODEL}",
        )
        counts = {name: attrs[name].item() for name in _COUNTS}
        return Progress(states, [draws], fingerprint=fingerprint, **counts)

    def _require(self, is_same: bool, difference: str) -> None:
        if not is_same:
            raise InputError(
                f"{self.path} is the checkpoint of a run with {difference}. To carry on, repeat "
                "that run's settings. To start afresh, delete it or write elsewhere."
            )


def _layout(model: Model, state: TreeNUTSState) -> str:
    """A digest of the names of the sites, and of the shapes in a state."""
    sites: list[str] = []
    jax.eval_shape(lambda state: sites.extend(trace_at(model, state)), state)
    leaves = jax.tree.leaves_with_path(state)
    text = str([sites, *((jax.tree_util.keystr(at), x.shape, str(x.dtype)) for at, x in leaves)])
    return hashlib.sha256(text.encode()).hexdigest()


def _as_array(leaf: Any) -> np.ndarray:
    return np.asarray(random.key_data(leaf) if is_prng_key(leaf) else leaf)


def _as_bytes(state: TreeNUTSState) -> list[np.ndarray]:
    return [np.frombuffer(_as_array(leaf).tobytes(), np.uint8) for leaf in jax.tree.leaves(state)]


def _from_bytes(row: np.ndarray, like: TreeNUTSState) -> TreeNUTSState:
    def restored(part: np.ndarray, leaf: Any) -> Array:
        template = _as_array(leaf)
        array: Any = np.frombuffer(part.tobytes(), template.dtype).reshape(template.shape)
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return random.wrap_key_data(array, impl=random.key_impl(leaf))
        return jax.device_put(array)

    leaves, structure = jax.tree.flatten(like)
    parts = np.split(row, np.cumsum([len(part) for part in _as_bytes(like)])[:-1])
    return jax.tree.unflatten(structure, map(restored, parts, leaves, strict=True))

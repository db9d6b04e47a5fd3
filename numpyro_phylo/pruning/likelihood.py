"""The likelihood of each site: which back end computes it, on which threads and devices."""

import functools
import math
import operator
from typing import Any, Literal, NamedTuple, get_args

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from numpyro_phylo.compiled.hardware import num_cores, on_cpu, on_every_device, with_axis
from numpyro_phylo.data.patterns import SitePatterns, may_be_sparse
from numpyro_phylo.pruning import jax_backend, levels
from numpyro_phylo.pruning.process import Process

Backend = Literal["compiled", "dense", "sparse", "jax"]

# The sparse form is quicker if under this share of the codes differ from the previous pattern's.
_MOST_CHANGES = 0.1
# A thread is worth waking for so many multiplications, and so many patterns.
_WORK_PER_THREAD, _PATTERNS_PER_THREAD, _SPARSE_SHARE = 8e6, 128, 0.15

_plain = jax.jit(jax_backend.site_log_likelihoods)


class Engine(NamedTuple):
    """None leaves a choice to the platform and the data."""

    backend: Backend | None = None
    num_threads: int | None = None
    mesh: Mesh | None = None

    @classmethod
    def checked(cls, backend: Backend | None, num_threads: int | None, mesh: Any) -> Engine:
        if backend not in (None, *get_args(Backend)):
            raise ValueError(f"backend must be one of {get_args(Backend)}, found {backend!r}.")
        if num_threads is not None and operator.index(num_threads) < 1:
            raise ValueError(f"num_threads must be at least 1, found {num_threads}.")
        return cls(backend, num_threads, None if mesh is None else with_axis(mesh, "sites"))


def site_log_likelihoods(
    process: Process, parent: Any, patterns: SitePatterns, engine: Engine
) -> Array:
    """The log likelihood of each site, on a tree whose last node is an inner one."""
    (backend, num_threads, mesh), patterns = engine, patterns.trimmed()
    if backend == "jax" and on_cpu() and mesh is None:
        return _plain(process, (parent, patterns))
    if backend == "jax" or (backend is None and not on_cpu()):
        return _function("jax", 1, mesh)(process, (parent, patterns))
    form: Backend = "sparse" if is_sparse(patterns, backend) else "dense"
    if num_threads is None:
        work = patterns.codes.size * math.prod(process.transition.shape[1:])
        work *= _SPARSE_SHARE if form == "sparse" else 1
        worthwhile = min(work / _WORK_PER_THREAD, patterns.codes.shape[1] / _PATTERNS_PER_THREAD)
        num_threads = 1 if mesh else max(min(int(worthwhile), num_cores()), 1)
    return _function(form, num_threads, mesh)(process, (parent, patterns))


def is_sparse(patterns: SitePatterns, backend: Backend | None) -> bool:
    codes, num_states = patterns.codes, patterns.allowed.shape[1]
    if backend == "sparse" and num_states > 4:
        raise ValueError(f"The sparse form is for up to 4 states, and the data have {num_states}.")
    if backend in ("dense", "sparse") or not isinstance(codes, np.ndarray):
        return backend == "sparse"
    return may_be_sparse(codes.size, num_states) and bool(
        np.count_nonzero(codes[:, 1:] != codes[:, :-1]) < _MOST_CHANGES * codes.size
    )


@functools.cache
def _function(form: Backend, num_threads: int, mesh: Mesh | None) -> Any:
    from numpyro_phylo.pruning import by_site, compiled_backend  # These load Numba.

    in_threads = functools.partial(compiled_backend.run, num_threads=num_threads)
    run_part: Any = levels.run if form == "jax" else in_threads

    @jax.jit(static_argnums=2)
    def run(process: Process, data: Any, with_gradient: bool) -> Any:
        def on_device(process: Process, data: Any) -> Any:
            if mesh is None:
                return run_part(process, data, with_gradient, 0, 1)
            share = lax.axis_index("sites"), mesh.shape["sites"]
            return lax.psum(run_part(process, data, with_gradient, *share), "sites")

        return (on_every_device(on_device, mesh) if mesh else on_device)(process, data)

    return by_site.by_site(run, jax_backend.site_log_likelihoods, form == "sparse")

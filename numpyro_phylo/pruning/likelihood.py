"""The likelihood of each site, by either back end."""

from typing import Any, Literal

import jax
from jax import Array

from numpyro_phylo.data.patterns import SitePatterns
from numpyro_phylo.pruning import jax_backend
from numpyro_phylo.pruning.process import Process

Backend = Literal["compiled", "jax"]

_plain = jax.jit(jax_backend.site_log_likelihoods)


def site_log_likelihoods(
    process: Process, parent: Any, patterns: SitePatterns, backend: Backend | None = None
) -> Array:
    """The log likelihood of each site, on a tree whose last node is an inner one."""
    if backend not in (None, "compiled", "jax"):
        raise ValueError(f"backend must be 'compiled' or 'jax', found {backend!r}.")
    patterns = patterns.trimmed()
    if backend == "jax" or (backend is None and jax.default_backend() != "cpu"):
        return _plain(process, (parent, patterns))
    from numpyro_phylo.pruning import compiled_backend  # Loads Numba.

    return compiled_backend.site_log_likelihoods(process, (parent, patterns))

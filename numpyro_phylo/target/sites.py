"""Reading the sites of a NumPyro trace."""

import re
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
from numpyro.distributions import (
    Distribution,
    ExpandedDistribution,
    Independent,
    MaskedDistribution,
    MixtureGeneral,
)

from numpyro_phylo.distributions.phylo_ctmc import PhyloCTMC
from numpyro_phylo.distributions.tree_distribution import AnyTreeDistribution

Site = dict[str, Any]
Trace = dict[str, Site]

_JACOBIAN = re.compile(r"_.*_log_det\Z", re.DOTALL)
_WRAPPERS = ExpandedDistribution, Independent, MaskedDistribution


def unwrap(fn: Distribution) -> Distribution:
    """A distribution without what plates, masks and `to_event` have put around it."""
    while isinstance(fn, _WRAPPERS):
        fn = fn.base_dist
    return fn


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_latent_tree(site: Site) -> bool:
    return is_latent(site) and isinstance(unwrap(site["fn"]), AnyTreeDistribution)


def is_latent_discrete(site: Site) -> bool:
    return is_latent(site) and not is_latent_tree(site) and site["fn"].support.is_discrete


def is_jacobian(site: Site) -> bool:
    """Whether it is a factor that NumPyro has added for a change of variables."""
    return bool(_JACOBIAN.match(site["name"]))


def latent_values(trace: Trace) -> dict[str, Any]:
    return {name: site["value"] for name, site in trace.items() if is_latent(site)}


def log_prob_of(site: Site) -> Any:
    """What a sample site adds to the log density."""
    scale = 1.0 if site["scale"] is None else site["scale"]
    intermediates = [site["intermediates"]] if site["intermediates"] else []  # Flows need them.
    return jnp.sum(scale * site["fn"].log_prob(site["value"], *intermediates))


def log_joint(trace: Trace) -> Any:
    sites = [site for site in trace.values() if site["type"] == "sample" and not is_jacobian(site)]
    return sum(map(log_prob_of, sites), 0.0)


def alignments_of(site: Site) -> Iterator[tuple[PhyloCTMC, Any]]:
    """Each PhyloCTMC, with its share of the site. A mixture is taken as their geometric mean."""
    fn = unwrap(site["fn"]) if site["type"] == "sample" else None
    if isinstance(fn, PhyloCTMC):
        yield fn, 1.0
    elif isinstance(fn, MixtureGeneral):
        for i, component in enumerate(fn.component_distributions):
            if isinstance(component, PhyloCTMC):
                yield component, fn.mixing_distribution.probs[..., i]


def weight_of(site: Site) -> Any:
    """What `scale` and `mask` multiply the unwrapped distribution's log probabilities by."""
    fn, base = site["fn"], unwrap(site["fn"])

    def spread(weight: Any, over: Distribution) -> Any:
        num_axes = over.event_dim - base.event_dim
        return weight[(..., *[None] * num_axes)] if hasattr(weight, "shape") else weight

    weight = 1.0 if site["scale"] is None else spread(site["scale"], fn)
    while fn is not base:
        if isinstance(fn, MaskedDistribution):
            weight = weight * spread(fn._mask, fn)
        fn = fn.base_dist
    return weight

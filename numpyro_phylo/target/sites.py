"""Reading the sites of a NumPyro trace."""

from collections.abc import Iterable, Iterator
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


def is_jacobian(site: Site, latent_names: Iterable[str]) -> bool:
    """Whether NumPyro has added it for a change of variables. A scope may prefix its name."""
    return site["name"].endswith(tuple(f"_{name}_log_det" for name in latent_names))


def latent_values(trace: Trace) -> dict[str, Any]:
    return {name: site["value"] for name, site in trace.items() if is_latent(site)}


def log_prob_of(site: Site) -> Any:
    """What a sample site adds to the log density."""
    scale = 1.0 if site["scale"] is None else site["scale"]
    intermediates = [site["intermediates"]] if site["intermediates"] else []  # Flows need them.
    return jnp.sum(scale * site["fn"].log_prob(site["value"], *intermediates))


def log_joint(trace: Trace) -> Any:
    sites, latent = [x for x in trace.values() if x["type"] == "sample"], latent_values(trace)
    return sum((log_prob_of(site) for site in sites if not is_jacobian(site, latent)), 0.0)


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

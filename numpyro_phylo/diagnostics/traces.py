"""Numbers that follow a chain's topology, for tools that know only numbers."""

import numpy as np

from numpyro_phylo.diagnostics.consensus import most_credible_tree
from numpyro_phylo.diagnostics.posterior import Posterior
from numpyro_phylo.diagnostics.split_checks import TreeDiagnostics
from numpyro_phylo.diagnostics.tree_ess import FEWEST_DRAWS
from numpyro_phylo.distributions.clocks import BY_BRANCH
from numpyro_phylo.trees.time_tree import TimeTree


def topological_names(site: str) -> tuple[str, str]:
    return f"{site}_distance", f"{site}_worst_split"


def topological_traces(posterior: Posterior) -> dict[str, np.ndarray]:
    """For each tree site whose topology varies, two arrays of shape (chains, draws).

    "_distance" is the Robinson-Foulds distance to the draw of maximum clade credibility. Two peaks
    may be equally far from that, so "_worst_split" is whether a draw has the split on which the
    chains differ most.
    """
    found = {}
    for site in posterior.tree_sites if posterior.shape[1] >= FEWEST_DRAWS else []:
        splits, (distance, worst_split) = posterior.splits(site), topological_names(site)
        is_central = np.zeros(len(splits.sizes) + 1, np.int8)
        is_central[splits.of_branch[most_credible_tree(splits)]] = 1
        changes = np.append(1 - 2 * is_central[:-1], np.int8(0))
        sums = [changes[splits.of_trees(rows)].sum(axis=1) for rows in splits.chunks()]
        distances = np.concatenate(sums) + is_central[:-1].sum()
        found[distance] = distances.reshape(posterior.shape)
        checks = TreeDiagnostics(splits, posterior.shape[0])
        if len(checks.kept):
            worst = checks.kept[checks.deviations.argmax(keepdims=True)]
            found[worst_split] = checks.traces(worst)[..., 0]
    return {
        name: trace.astype(float)
        for name, trace in found.items()
        if trace.min() != trace.max() and name not in posterior.samples
    }


def scalar_traces(posterior: Posterior) -> dict[str, np.ndarray]:
    """Every number of the draws, and the log posterior if it is known, by names such as "x[0]"."""
    found = {"lp": posterior.stats["lp"]} if "lp" in posterior.stats else {}
    for name, values in posterior.parameters.items():
        values = np.asarray(values, float)
        # An inner node's number is a mere label, so chains need not agree on the value that it has.
        if _is_by_branch(name, posterior):
            values, inner = np.split(values, [values.shape[2] // 2 + 1], axis=2)
            if inner.size:
                found[f"{name}[inner mean]"] = inner.mean(axis=2)
                found[f"{name}[inner sd]"] = inner.std(axis=2)
        for index in np.ndindex(values.shape[2:]):
            found[f"{name}{list(index) or ''}"] = values[:, :, *index]
    return found | topological_traces(posterior)


def _is_by_branch(name: str, posterior: Posterior) -> bool:
    """Whether it is a clock's site, or one that the model marks as having a value by branch."""
    samples, model = posterior.samples, posterior.model
    shapes = [(x.num_branches,) for x in samples.values() if isinstance(x, TimeTree)]
    if np.shape(samples.get(name, ()))[2:] not in shapes:
        return False
    stem = name.removesuffix("_deviations")
    if {stem, f"{stem}_deviations"} <= samples.keys():
        return True
    site = model.trace_draw(samples, (0, 0)).get(name, {}) if model else {}
    return bool(site.get("infer", {}).get(BY_BRANCH))

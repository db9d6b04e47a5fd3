"""Checks that the users of generalized and top pruning share."""

from typing import Any, NamedTuple

from numpyro_phylo.compiled.arrays import is_concrete, require_x64
from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.patterns import SitePatterns
from numpyro_phylo.evolution.site_rates import EqualRates, SiteRates
from numpyro_phylo.evolution.substitution import SubstitutionModel
from numpyro_phylo.pruning.observed import patterns_of
from numpyro_phylo.subsplits.dag import SubsplitDAG


class Problem(NamedTuple):
    """Data, and a known, reversible model of them."""

    patterns: SitePatterns
    substitution: SubstitutionModel
    site_rates: SiteRates

    @classmethod
    def of(
        cls, alignment: Any, substitution: Any, site_rates: Any, dag: SubsplitDAG | None
    ) -> Problem:
        """With the taxa in the DAG's order, if there is one."""
        require_x64()
        if not isinstance(alignment, Alignment):
            raise TypeError(f"Expected an Alignment, as from read_alignment, found {alignment!r}.")
        site_rates = checked_rates(substitution, site_rates)
        if not (is_concrete(substitution, site_rates) and substitution.is_reversible()):
            raise ValueError(
                "Fitting or searching a DAG needs a reversible model with known parameters. For "
                "any other, observe a CompositeCTMC in a NumPyro model, and fit that."
            )
        taxa = (alignment if dag is None else dag).taxa
        patterns = patterns_of(alignment, taxa, "the DAG", substitution.num_states)
        return cls(patterns.trimmed(), substitution, site_rates)


def check_dag(dag: Any) -> None:
    if not isinstance(dag, SubsplitDAG):
        raise TypeError(f"Expected a SubsplitDAG, as from from_trees or search_dag, found {dag!r}.")


def checked_rates(substitution: Any, site_rates: Any) -> SiteRates:
    """The site rates or their default, if these are one model."""
    site_rates = EqualRates() if site_rates is None else site_rates
    for value, kind, example in [
        (substitution, SubstitutionModel, "JC69()"),
        (site_rates, SiteRates, "GammaRates(0.5, 4)"),
    ]:
        if not isinstance(value, kind):
            raise TypeError(f"Expected a {kind.__name__}, such as {example}, found {value!r}.")
        if value.batch_shape:
            raise ValueError(
                f"A DAG takes one set of parameters, but {type(value).__name__} has a batch of "
                f"shape {value.batch_shape}."
            )
    return site_rates

"""Phylogenetic trees as NumPyro random variables."""

from numpyro_phylo.dag_pruning.fits import DAGFit, TopTrees, generalized_pruning, top_pruning
from numpyro_phylo.dag_search.search import search_dag
from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.alphabet import DNA, PROTEIN, Alphabet
from numpyro_phylo.data.calendar import calendar_date, decimal_year
from numpyro_phylo.data.dates import TipDates
from numpyro_phylo.data.distances import pairwise_distances
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.traits import Traits
from numpyro_phylo.diagnostics.changes import changed_splits
from numpyro_phylo.diagnostics.credibility import clade_summary, credible_set
from numpyro_phylo.diagnostics.drawing import draw_tree
from numpyro_phylo.diagnostics.from_arviz import from_arviz
from numpyro_phylo.diagnostics.logs import read_logs, write_logs
from numpyro_phylo.diagnostics.posterior import Posterior
from numpyro_phylo.diagnostics.predictive import predictive_checks
from numpyro_phylo.diagnostics.split_checks import tree_diagnostics
from numpyro_phylo.diagnostics.summary_tree import consensus, summary_tree
from numpyro_phylo.diagnostics.to_arviz import to_arviz
from numpyro_phylo.diagnostics.tree_ess import tree_ess
from numpyro_phylo.diagnostics.verdict import Targets, Verdict, diagnose
from numpyro_phylo.diagnostics.weighted_draws import WeightedDraws
from numpyro_phylo.distributions.birth_death import BirthDeath, Yule
from numpyro_phylo.distributions.birth_death_skyline import BirthDeathSkyline
from numpyro_phylo.distributions.branch_lengths import GammaDirichlet
from numpyro_phylo.distributions.brownian_traits import BrownianTraits
from numpyro_phylo.distributions.calibrations import calibration, monophyly
from numpyro_phylo.distributions.clocks import autocorrelated_clock, local_clocks, relaxed_clock
from numpyro_phylo.distributions.coalescent import Coalescent
from numpyro_phylo.distributions.composite_ctmc import CompositeCTMC
from numpyro_phylo.distributions.phylo_ctmc import PhyloCTMC
from numpyro_phylo.distributions.sbn import SBN
from numpyro_phylo.distributions.tree_distribution import TreeDistribution
from numpyro_phylo.distributions.uniform_tree import UniformTree
from numpyro_phylo.evidence.estimates import BayesFactor, Evidence, bayes_factor
from numpyro_phylo.evidence.importance import importance_sampling
from numpyro_phylo.evidence.stepping_stone import stepping_stone
from numpyro_phylo.evolution.amino_acids import JTT, LG, WAG
from numpyro_phylo.evolution.codons import GY94, codon_frequencies
from numpyro_phylo.evolution.migration import AsymmetricRates, GLMRates
from numpyro_phylo.evolution.nucleotides import HKY, JC69, K80, TN93
from numpyro_phylo.evolution.site_rates import FreeRates, GammaRates, InvariantSites, SiteRates
from numpyro_phylo.evolution.substitution import F81, GTR, Mk, RateMatrix, ReversibleModel
from numpyro_phylo.io.alignments import read_alignment, write_alignment
from numpyro_phylo.io.libraries import from_biopython, from_dendropy, to_biopython, to_dendropy
from numpyro_phylo.io.tables import read_dates, read_metadata
from numpyro_phylo.io.trees import parse_newick, read_tree, read_trees, write_trees
from numpyro_phylo.mcmc.moves import CustomMove, GuidedRegraft, Jump, Leap, PathHMC, Regraft, Walker
from numpyro_phylo.mcmc.summary import move_summary
from numpyro_phylo.mcmc.threads import all_cores, over_mesh
from numpyro_phylo.mcmc.tree_nuts import TreeNUTS
from numpyro_phylo.plots.chains import plot_split_frequencies, plot_tree_space
from numpyro_phylo.plots.dag import plot_dag
from numpyro_phylo.plots.time import (
    plot_population_size,
    plot_reproduction_number,
    plot_root_to_tip,
    plot_through_time,
)
from numpyro_phylo.plots.trees import plot_tree, plot_trees
from numpyro_phylo.populations.curves import (
    ExponentialGrowth,
    LogisticGrowth,
    PiecewiseLinear,
    PopulationCurve,
    Skygrid,
    Skyline,
)
from numpyro_phylo.populations.epidemics import (
    birth_death_rates,
    coalescent_size,
    prevalence_of,
    renewal,
)
from numpyro_phylo.pruning.jax_backend import PartialLikelihoods
from numpyro_phylo.runs.new_taxa import add_taxa, carried_on
from numpyro_phylo.runs.until_converged import Run, run_until_converged
from numpyro_phylo.subsplits.dag import SubsplitDAG
from numpyro_phylo.target.fixed_topology import FixedTopology
from numpyro_phylo.trees.dating import dated
from numpyro_phylo.trees.distances import branch_score, path_lengths, robinson_foulds
from numpyro_phylo.trees.joining import neighbor_joining, upgma
from numpyro_phylo.trees.reshaping import unrooted
from numpyro_phylo.trees.rooting import rooted
from numpyro_phylo.trees.splits import clade_frequencies, split_frequencies
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree, stack_trees
from numpyro_phylo.vi.embedding.guide import EmbeddingGuide
from numpyro_phylo.vi.objectives import VIMCO, ForwardKL, LeaveOneOutELBO, ReweightedWakeSleep
from numpyro_phylo.vi.reweighting import reweight
from numpyro_phylo.vi.sbn_guide import SBNGuide
from numpyro_phylo.vi.vbsky import VBSKY

__all__ = [
    "DNA",
    "F81",
    "GTR",
    "GY94",
    "HKY",
    "JC69",
    "JTT",
    "K80",
    "LG",
    "PROTEIN",
    "SBN",
    "TN93",
    "VBSKY",
    "VIMCO",
    "WAG",
    "Alignment",
    "Alphabet",
    "AsymmetricRates",
    "BayesFactor",
    "BirthDeath",
    "BirthDeathSkyline",
    "BrownianTraits",
    "Coalescent",
    "CompositeCTMC",
    "CustomMove",
    "DAGFit",
    "EmbeddingGuide",
    "Evidence",
    "ExponentialGrowth",
    "FixedTopology",
    "ForwardKL",
    "FreeRates",
    "GLMRates",
    "GammaDirichlet",
    "GammaRates",
    "GuidedRegraft",
    "InputError",
    "InvariantSites",
    "Jump",
    "Leap",
    "LeaveOneOutELBO",
    "LogisticGrowth",
    "Mk",
    "PartialLikelihoods",
    "PathHMC",
    "PhyloCTMC",
    "PiecewiseLinear",
    "PopulationCurve",
    "Posterior",
    "RateMatrix",
    "Regraft",
    "ReversibleModel",
    "ReweightedWakeSleep",
    "Run",
    "SBNGuide",
    "SiteRates",
    "Skygrid",
    "Skyline",
    "SubsplitDAG",
    "Targets",
    "TimeTree",
    "TipDates",
    "TopTrees",
    "Traits",
    "Tree",
    "TreeDistribution",
    "TreeNUTS",
    "UniformTree",
    "Verdict",
    "Walker",
    "WeightedDraws",
    "Yule",
    "add_taxa",
    "all_cores",
    "autocorrelated_clock",
    "bayes_factor",
    "birth_death_rates",
    "branch_score",
    "calendar_date",
    "calibration",
    "carried_on",
    "changed_splits",
    "clade_frequencies",
    "clade_summary",
    "coalescent_size",
    "codon_frequencies",
    "consensus",
    "credible_set",
    "dated",
    "decimal_year",
    "diagnose",
    "draw_tree",
    "from_arviz",
    "from_biopython",
    "from_dendropy",
    "generalized_pruning",
    "importance_sampling",
    "local_clocks",
    "monophyly",
    "move_summary",
    "neighbor_joining",
    "over_mesh",
    "pairwise_distances",
    "parse_newick",
    "path_lengths",
    "plot_dag",
    "plot_population_size",
    "plot_reproduction_number",
    "plot_root_to_tip",
    "plot_split_frequencies",
    "plot_through_time",
    "plot_tree",
    "plot_tree_space",
    "plot_trees",
    "predictive_checks",
    "prevalence_of",
    "read_alignment",
    "read_dates",
    "read_logs",
    "read_metadata",
    "read_tree",
    "read_trees",
    "relaxed_clock",
    "renewal",
    "reweight",
    "robinson_foulds",
    "rooted",
    "run_until_converged",
    "search_dag",
    "split_frequencies",
    "stack_trees",
    "stepping_stone",
    "summary_tree",
    "to_arviz",
    "to_biopython",
    "to_dendropy",
    "top_pruning",
    "tree_diagnostics",
    "tree_ess",
    "unrooted",
    "upgma",
    "write_alignment",
    "write_logs",
    "write_trees",
]

"""A dated case as input for BEAST 2.7, with the operators and weights that BEAUti gives it."""

import numpy as np

from benchmarks.beast1 import NUM_RATE_CATEGORIES
from benchmarks.dated_cases import NUM_GROUPS

ONE_THREAD = "-threads 1 -instances 1 -beagle -beagle_CPU -beagle_SSE -beagle_double"
PACKAGES = (
    "core inference inference.parameter inference.distribution inference.operator "
    "inference.operator.kernel evolution evolution.alignment evolution.tree "
    "evolution.tree.coalescent evolution.operator evolution.operator.kernel evolution.sitemodel "
    "evolution.substitutionmodel evolution.branchratemodel evolution.likelihood"
)


def log_normal(mu, sigma):
    return f'spec="LogNormalDistributionModel" M="{mu}" S="{sigma}"'


def parameters(case):
    """The start, prior and operator weight of each."""
    curve = case.curve.__name__
    found = {
        "kappa": (2, log_normal(1, 1.25), 1),
        "shape": (0.5, 'spec="Exponential" mean="1"', 1),
        "size": (10, log_normal(2, 2), 3),
    }
    if curve == "skyline":
        found["size"] = ("400 " * NUM_GROUPS, log_normal(6, 2), 15)
    if curve == "exponential":
        found["growth"] = (0, 'spec="Normal" mean="0" sigma="0.1"', 3)
    if not case.fixed_rate:
        found["rate"] = (0.002, log_normal(-6, 2), 3)
    if case.is_relaxed:
        found["sigma"] = (0.3, f'spec="Exponential" mean="{1 / 3}"', 3)
    return found


def coalescent(curve, num_taxa):
    intervals = '<treeIntervals spec="TreeIntervals" tree="@tree"/>'
    if curve == "skyline":
        groups = [len(each) for each in np.array_split(range(num_taxa - 1), NUM_GROUPS)]
        return f"""<distribution spec="BayesianSkyline" popSizes="@size">{intervals}
            <groupSizes spec="IntegerParameter" value="{" ".join(map(str, groups))}"/>
            </distribution>"""
    model = {
        "constant": 'spec="ConstantPopulation"',
        "exponential": 'spec="ExponentialGrowth" growthRate="@growth"',
    }[curve]
    return f"""<distribution spec="Coalescent"><populationModel {model} popSize="@size"/>
        {intervals}</distribution>"""


def clock(case):
    rate = f'clock.rate="{case.fixed_rate or "@rate"}"'
    if not case.is_relaxed:
        return f'<branchRateModel spec="StrictClockModel" {rate}/>'
    return f"""<branchRateModel spec="UCRelaxedClockModel" {rate} tree="@tree"
        rateCategories="@categories" numberOfDiscreteRates="{NUM_RATE_CATEGORIES}">
        <distr {log_normal(0, "@sigma")}/></branchRateModel>"""


def operators(case, has_epochs):
    on_tree = [
        ('spec="EpochFlexOperator" scaleFactor="0.1"', 2),
        ('spec="EpochFlexOperator" scaleFactor="0.1" fromOldestTipOnly="false"', 2),
        ('spec="TreeStretchOperator" scaleFactor="0.01"', 2),
    ]
    on_tree = on_tree if has_epochs else [('spec="BactrianScaleOperator" scaleFactor="0.1"', 3)]
    on_tree += [
        ('spec="BactrianScaleOperator" rootOnly="true" scaleFactor="0.1" upper="10"', 3),
        ('spec="BactrianNodeOperator"', 30),
        ('spec="BactrianSubtreeSlide"', 15),
        ('spec="Exchange"', 15),
        ('spec="Exchange" isNarrow="false"', 3),
        ('spec="WilsonBalding"', 3),
    ]
    found = [(f'{spec} tree="@tree"', weight) for spec, weight in on_tree]
    for name, (_, _, weight) in parameters(case).items():
        spec = 'spec="BactrianScaleOperator" upper="10"'
        spec = 'spec="BactrianRandomWalkOperator"' if name == "growth" else spec
        found.append((f'{spec} scaleFactor="0.1" parameter="@{name}"', weight))
    found.append(('spec="BactrianDeltaExchangeOperator" delta="0.01" parameter="@freqs"', 1))
    if not case.fixed_rate:
        found.append(('spec="BactrianUpDownOperator" scaleFactor="0.1" up="@rate" down="@tree"', 6))
    if case.is_relaxed:
        found += [
            ('spec="IntRandomWalkOperator" windowSize="20" parameter="@categories"', 10),
            ('spec="SwapOperator" intparameter="@categories"', 10),
            ('spec="UniformOperator" parameter="@categories"', 10),
        ]
    return "\n".join(f'<operator {spec} weight="{weight}"/>' for spec, weight in found)


def xml(case, sequences, dates, newick, has_epochs=True):
    found = parameters(case)
    rows = "\n".join(f'<sequence taxon="{name}" value="{s}"/>' for name, s in sequences.items())
    state = "".join(
        f"""<stateNode id="{name}" spec="RealParameter" value="{start}"
            lower="{"-Infinity" if name == "growth" else 0}"/>"""
        for name, (start, _, _) in found.items()
    )
    if case.is_relaxed:
        state += f"""<stateNode id="categories" spec="IntegerParameter" value="1"
            dimension="{2 * len(dates) - 2}"/>"""
    priors = "".join(
        f'<distribution spec="Prior" x="@{name}"><distr {prior}/></distribution>'
        for name, (_, prior, _) in found.items()
    )
    start = """spec="RandomTree"><populationModel spec="ConstantPopulation" popSize="10"/>"""
    if newick:
        start = f'spec="TreeParser" IsLabelledNewick="true" newick="{newick}">'
    return f"""<beast version="2.7"
        namespace="{":".join(f"beast.base.{each}" for each in PACKAGES.split())}">
        <data id="alignment" dataType="nucleotide">{rows}</data>
        <run spec="MCMC" chainLength="2000000000"><state><stateNode id="tree" spec="Tree">
        <taxonset id="taxa" spec="TaxonSet" alignment="@alignment"/>
        <trait spec="TraitSet" traitname="date" taxa="@taxa"
        value="{",".join(f"{name}={date}" for name, date in dates.items())}"/></stateNode>{state}
        <stateNode id="freqs" spec="RealParameter" value="0.25" dimension="4" lower="0" upper="1"/>
        </state><init initial="@tree" estimate="false" taxa="@alignment" {start}</init>
        <distribution id="posterior" spec="CompoundDistribution">{priors}
        {coalescent(case.curve.__name__, len(dates))}
        <distribution spec="TreeLikelihood" data="@alignment" tree="@tree">
        <siteModel spec="SiteModel" gammaCategoryCount="4" shape="@shape">
        <substModel spec="HKY" kappa="@kappa"><frequencies spec="Frequencies" frequencies="@freqs"/>
        </substModel></siteModel>{clock(case)}</distribution></distribution>
        {operators(case, has_epochs)}
        <logger fileName="run.log" logEvery="{case.log_every}">
        <log id="stats" spec="TreeStatLogger" tree="@tree"/>
        {"".join(f'<log idref="{name}"/>' for name in ["posterior", "freqs", *found])}</logger>
        <logger fileName="run.trees" logEvery="{case.log_every}" mode="tree">
        <log idref="tree"/></logger></run></beast>"""

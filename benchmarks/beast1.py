"""A dated case as input for BEAST 1."""

import numpy as np

from benchmarks.dated_cases import LAST_CHANGE, NUM_CELLS, NUM_GROUPS

ONE_THREAD = (
    "-threads 0 -beagle -beagle_CPU -beagle_SSE -beagle_double -beagle_instances 1 "
    "-beagle_threading_off"
)
# So many equally likely rates stand in for the log-normal.
NUM_RATE_CATEGORIES = 400
TREE = '<treeModel idref="tree"/>'


def ref(name):
    return f'<parameter idref="{name}"/>'


def positive(name, value, dimension=1):
    return f'<parameter id="{name}" value="{value}" dimension="{dimension}" lower="0"/>'


def scale(name, weight):
    return f'<scaleOperator scaleFactor="0.75" weight="{weight}">{ref(name)}</scaleOperator>'


def log_normal(name, mu, sigma):
    return f'<logNormalPrior mu="{mu}" sigma="{sigma}" offset="0">{ref(name)}</logNormalPrior>'


def exponential(name, mean):
    return f'<exponentialPrior mean="{mean}" offset="0">{ref(name)}</exponentialPrior>'


def coalescent(curve, num_taxa):
    """The tree's prior, those of its parameters, their operators and their names."""
    tree = f"<populationTree>{TREE}</populationTree>"
    size = f"<populationSize>{positive('size', 10)}</populationSize>"
    smooth = '<coalescentLikelihood id="coalescent"><model>{}</model>{}</coalescentLikelihood>'
    if curve == "constant":
        model = smooth.format(f'<constantSize units="years">{size}</constantSize>', tree)
        return model, log_normal("size", 2, 2), scale("size", 3), ["size"]
    if curve == "exponential":
        growth = '<growthRate><parameter id="growth" value="0"/></growthRate>'
        return (
            smooth.format(
                f'<exponentialGrowth units="years">{size}{growth}</exponentialGrowth>', tree
            ),
            f"""{log_normal("size", 2, 2)}
                <normalPrior mean="0" stdev="0.1">{ref("growth")}</normalPrior>""",
            f"""{scale("size", 3)}<randomWalkOperator windowSize="0.1" weight="3">{ref("growth")}
                </randomWalkOperator>""",
            ["size", "growth"],
        )
    if curve == "skyline":
        groups = [len(each) for each in np.array_split(range(num_taxa - 1), NUM_GROUPS)]
        model = f"""<generalizedSkyLineLikelihood id="coalescent" linear="false">
            <populationSizes>{positive("size", 400, NUM_GROUPS)}</populationSizes>
            <groupSizes><parameter value="{" ".join(map(str, groups))}"/></groupSizes>{tree}
            </generalizedSkyLineLikelihood>"""
        return model, log_normal("size", 6, 2), scale("size", 15), ["size"]
    model = f"""<gmrfSkyGridLikelihood id="coalescent">
        <populationSizes><parameter id="log_size" value="1" dimension="{NUM_CELLS}"/>
        </populationSizes><precisionParameter>{positive("precision", 1)}</precisionParameter>
        <numGridPoints><parameter value="{NUM_CELLS - 1}"/></numGridPoints>
        <cutOff><parameter value="{LAST_CHANGE}"/></cutOff>{tree}</gmrfSkyGridLikelihood>"""
    operators = f"""{scale("precision", 1)}<gmrfGridBlockUpdateOperator scaleFactor="1" weight="2">
        <gmrfSkyrideLikelihood idref="coalescent"/></gmrfGridBlockUpdateOperator>"""
    return model, exponential("precision", 1), operators, ["log_size", "precision"]


def clock(case, num_taxa):
    """As `coalescent`."""
    rate = positive("rate", case.fixed_rate or 0.002)
    model = f'<strictClockBranchRates id="clock"><rate>{rate}</rate></strictClockBranchRates>'
    priors, operators, names = "", "", []
    if not case.fixed_rate:
        priors, names = log_normal("rate", -6, 2), ["rate"]
        operators = f"""{scale("rate", 3)}<upDownOperator scaleFactor="0.9" weight="6">
            <up>{ref("rate")}</up><down>{ref("heights")}</down></upDownOperator>"""
    if case.is_relaxed:
        model += f"""<discretizedBranchRates id="deviations"
            overSampling="{-(-NUM_RATE_CATEGORIES // (2 * num_taxa - 2))}">{TREE}<distribution>
            <logNormalDistributionModel meanInRealSpace="false" stdevInRealSpace="false">
            <mean><parameter value="0"/></mean><stdev>{positive("sigma", 0.3)}</stdev>
            </logNormalDistributionModel></distribution>
            <rateCategories><parameter id="categories"/></rateCategories>
            </discretizedBranchRates>"""
        priors, names = priors + exponential("sigma", 1 / 3), [*names, "sigma"]
        operators += f"""{scale("sigma", 3)}
            <swapOperator size="1" weight="10" autoOptimize="false">{ref("categories")}
            </swapOperator><uniformIntegerOperator weight="10">{ref("categories")}
            </uniformIntegerOperator>"""
    return model, priors, operators, names


def tree_operators(mix, num_taxa):
    """BEAUti's two choices. Their weights are shared where the mix has both."""
    share = 1 / len(mix)
    heights = f"""{scale("root_height", 3 * share)}
        <uniformOperator weight="{30 * share}">{ref("inner_heights")}</uniformOperator>"""
    operators = {
        "heights": heights,
        "classic": f"""<subtreeSlide size="1" gaussian="true" weight="{30 * share}">{TREE}
            </subtreeSlide><narrowExchange weight="{30 * share}">{TREE}</narrowExchange>
            <wideExchange weight="{3 * share}">{TREE}</wideExchange>
            <wilsonBalding weight="{3 * share}">{TREE}</wilsonBalding>{heights}""",
        "leap": f"""<subtreeLeap size="1" weight="{max(num_taxa, 30) * share}">{TREE}</subtreeLeap>
            <fixedHeightSubtreePruneRegraft weight="{max(num_taxa, 30) / 10 * share}">{TREE}
            </fixedHeightSubtreePruneRegraft>""",
    }
    return "".join(operators[each] for each in mix)


def xml(case, sequences, dates, newick, mix):
    parts = coalescent(case.curve.__name__, len(dates)), clock(case, len(dates))
    mix = ["heights"] if case.holds_topology else mix
    models, priors, operators, names = zip(*parts, strict=True)
    taxa = "\n".join(
        f'<taxon id="{name}"><date value="{date}" direction="forwards" units="years"/></taxon>'
        for name, date in dates.items()
    )
    rows = "\n".join(f'<sequence><taxon idref="{n}"/>{s}</sequence>' for n, s in sequences.items())
    start = """<coalescentSimulator><taxa idref="taxa"/><constantSize units="years">
        <populationSize><parameter value="10"/></populationSize></constantSize>
        </coalescentSimulator>"""
    if newick:
        start = f'<newick usingDates="true">{newick}</newick>'
    scale_all = scale("heights", 3).replace("weight", 'scaleAll="true" ignoreBounds="true" weight')
    return f"""<beast version="1.10.4"><taxa id="taxa">{taxa}</taxa>
        <alignment id="alignment" dataType="nucleotide">{rows}</alignment>
        <patterns id="patterns"><alignment idref="alignment"/></patterns>
        <treeModel id="tree">{start}<rootHeight><parameter id="root_height"/></rootHeight>
        <nodeHeights internalNodes="true"><parameter id="inner_heights"/></nodeHeights>
        <nodeHeights internalNodes="true" rootNode="true"><parameter id="heights"/></nodeHeights>
        </treeModel><treeLengthStatistic id="length">{TREE}</treeLengthStatistic>{"".join(models)}
        <siteModel id="sites"><substitutionModel><HKYModel><frequencies>
        <frequencyModel dataType="nucleotide"><frequencies>{positive("freqs", 0.25, 4)}
        </frequencies></frequencyModel></frequencies><kappa>{positive("kappa", 2)}</kappa>
        </HKYModel></substitutionModel>
        <gammaShape gammaCategories="4">{positive("shape", 0.5)}</gammaShape>
        {f"<mutationRate>{ref('rate')}</mutationRate>" if case.is_relaxed else ""}</siteModel>
        <treeDataLikelihood id="likelihood" useAmbiguities="false"><partition>
        <patterns idref="patterns"/><siteModel idref="sites"/></partition>{TREE}
        <branchRates idref="{"deviations" if case.is_relaxed else "clock"}"/></treeDataLikelihood>
        <operators id="operators" optimizationSchedule="log">{scale("kappa", 1)}{scale("shape", 1)}
        <deltaExchange delta="0.01" weight="1">{ref("freqs")}</deltaExchange>{"".join(operators)}
        {scale_all if case.fixed_rate else ""}{tree_operators(mix, len(dates))}</operators>
        <mcmc chainLength="2000000000" autoOptimize="true"><joint id="posterior"><prior>
        {log_normal("kappa", 1, 1.25)}{exponential("shape", 1)}{"".join(priors)}
        <likelihood idref="coalescent"/></prior>
        <likelihood><treeDataLikelihood idref="likelihood"/></likelihood></joint>
        <operators idref="operators"/>
        <log logEvery="{case.log_every}" fileName="run.log"><joint idref="posterior"/>
        <treeLengthStatistic idref="length"/>
        {"".join(map(ref, ["root_height", "kappa", "shape", "freqs", *names[0], *names[1]]))}</log>
        <logTree logEvery="{case.log_every}" nexusFormat="true" fileName="run.trees">{TREE}
        </logTree></mcmc></beast>"""

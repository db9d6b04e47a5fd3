import subprocess
import sys

import arviz as az
import jax
import matplotlib
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import xarray
from jax import random
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, DiscreteGibbs, Gibbs

import numpyro_phylo as phylo
from numpyro_phylo.diagnostics.to_arviz import write_netcdf

matplotlib.use("Agg")
# These runs are too short for ArviZ to trust.
pytestmark = pytest.mark.filterwarnings("ignore:.*(Pareto|More chains)")

TAXA = ("007", 'it\'s "x", <b>', "=ñ/鳥 ", "NA", "1e3")
SEQUENCES = ["ACGTACGTAACC", "ACGTACGAAACC", "ACTTACGAAGC-", "TCTTACCAAGCC", "TCTTGCCAAGCA"]
ALIGNMENT = phylo.Alignment.from_sequences(dict(zip(TAXA, SEQUENCES, strict=True)))
GENES = {"one": ALIGNMENT.select_sites(slice(7)), "two": ALIGNMENT.select_taxa(TAXA[:0:-1])}
TOPOLOGY = phylo.Tree(np.array([6, 6, 5, 5, 5, 6, -1]), np.ones(6), TAXA)


def observe(alignment, substitution):
    tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa, dist.Exponential(10.0)))
    sites = phylo.PhyloCTMC(tree, substitution, num_sites=alignment.num_sites)
    numpyro.sample("alignment", sites, obs=alignment)
    return tree


def tree_only(alignment):
    tree = observe(alignment, phylo.JC69())
    numpyro.factor("clade", 1.0 * tree.has_clade(TAXA[:2]))


def two_trees(genes):
    kappa = numpyro.sample("kappa", dist.LogNormal())
    for name, alignment in genes.items():
        with handlers.scope(prefix=name):
            observe(alignment, phylo.K80(kappa))


def switching(alignment):
    observe(alignment, phylo.K80(1.0 + 4 * numpyro.sample("switch", dist.Bernoulli(0.5))))


def plated(alignment):
    tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa, dist.Exponential(10.0)))
    freqs = numpyro.sample("freqs", dist.Dirichlet(np.ones(4)), infer={"event_dims": ["base"]})
    with numpyro.plate("gene", 2, dim=-2):
        kappa = numpyro.sample("kappa", dist.LogNormal())
        numpyro.deterministic("twice", 2 * kappa)
        sites = phylo.PhyloCTMC(tree, phylo.HKY(kappa, freqs), num_sites=alignment.num_sites)
        with numpyro.plate("column", alignment.num_sites, dim=-1):
            numpyro.sample("alignment", sites, obs=alignment)


def fixed(model):
    return handlers.reparam(model, {"tree": phylo.FixedTopology(TOPOLOGY)})


def gibbs(model):
    return Gibbs([(DiscreteGibbs(model), ["switch"]), (phylo.TreeNUTS(model), None)])


RUNS = {
    "tree only": (phylo.TreeNUTS, tree_only, {"chain_method": "parallel", "thinning": 3}),
    "two trees": (phylo.TreeNUTS, two_trees, {"chain_method": "vectorized"}),
    "gibbs": (gibbs, switching, {"chain_method": "sequential"}),
    "fixed": (NUTS, fixed(plated), {"chain_method": "vectorized"}),
}


@pytest.fixture(scope="module")
def runs():
    """A function that gives each run and its ArviZ data, made on first use."""
    made = {}

    def run(name):
        if name not in made:
            kernel, model, options = RUNS[name]
            options = {"num_chains": 2, "progress_bar": False} | options
            mcmc = MCMC(kernel(model), num_warmup=30, num_samples=100, **options)
            mcmc.run(random.key(0), GENES if model is two_trees else ALIGNMENT)
            made[name] = mcmc, phylo.to_arviz(mcmc)
        return made[name]

    return run


def assert_same(found, expected):
    assert {name for name in found.keys() - expected.keys() if "_length" not in name} == set()
    for name, value in expected.items():
        assert jax.tree.structure(found[name]) == jax.tree.structure(value)
        for ours, theirs in zip(*map(jax.tree.leaves, (found[name], value)), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("name", RUNS)
def test_arviz_takes_it_and_gives_it_back(runs, name, tmp_path):
    mcmc, data = runs(name)
    if name != "two trees":  # ArviZ refuses the slashes in its names.
        assert type(data) is type(az.from_numpyro(mcmc, log_likelihood=True))
    summary = az.summary(data)
    assert any(row.endswith("tree_length") for row in summary.index)
    assert not any("tree[" in row or "parent" in row for row in summary.index)
    az.plot_trace(data)
    matplotlib.pyplot.close("all")
    loo = az.loo(data, pointwise=True)
    assert np.isfinite(loo.elpd)
    assert loo.n_data_points == {"two trees": 19, "fixed": 24}.get(name, 12)

    data.to_netcdf(path := tmp_path / "posterior.nc")
    for source in (data, path, str(path), az.from_netcdf(path)):
        for by_chain in (False, True):
            assert_same(phylo.from_arviz(source, by_chain), mcmc.get_samples(by_chain))


def test_log_likelihoods_belong_to_their_draws(runs):
    mcmc, data = runs("two trees")
    draw = jax.tree.map(lambda draws: draws[1, 17], mcmc.get_samples(group_by_chain=True))
    apart = phylo.to_arviz(mcmc, join_partitions=False).log_likelihood
    joined = data.log_likelihood["sites"].sel(chain=1, draw=17)
    for name, gene in GENES.items():
        sites = phylo.PhyloCTMC(draw[f"{name}/tree"], phylo.K80(draw["kappa"]), gene.num_sites)
        expected = sites.log_prob(gene)
        np.testing.assert_allclose(joined[joined.partition == f"{name}/alignment"], expected)
        np.testing.assert_allclose(apart[f"{name}.alignment"][1, 17], expected)


def test_dimensions_have_names(runs):
    mcmc, _ = runs("fixed")
    data = phylo.to_arviz(mcmc, coords={"gene": ["cox", "cytb"], "base": list("ACGT")})
    assert data.posterior["freqs"].sel(base="G").shape == (2, 100)
    assert data.posterior["twice"].dims[2] == data.posterior["kappa"].dims[2] == "gene"
    assert data.log_likelihood["alignment"].sel(gene="cox").dims[-1] == "column"
    column = data.observed_data["alignment"].sel(alignment_taxon="NA")
    np.testing.assert_array_equal(column, np.asarray(ALIGNMENT)[:, 3])


def test_log_likelihoods_can_be_left_out(runs):
    assert "log_likelihood" not in phylo.to_arviz(runs("tree only")[0], log_likelihood=False)


def test_a_selection_keeps_trees_with_their_draws(runs):
    mcmc, data = runs("two trees")
    expected = jax.tree.map(lambda draws: draws[1, 10::2], mcmc.get_samples(group_by_chain=True))
    for chain in (1, [1]):
        assert_same(phylo.from_arviz(data.isel(chain=chain, draw=slice(10, None, 2))), expected)


def test_sites_without_draws_give_no_log_likelihood():
    def model():
        centre = numpyro.sample("centre", dist.Normal())
        numpyro.sample("y", dist.Normal(centre, numpyro.sample("sd", dist.HalfNormal())), obs=0.0)

    mcmc = MCMC(NUTS(model), num_warmup=1, num_samples=4, progress_bar=False)
    with pytest.raises(ValueError, match="after its run"):
        phylo.to_arviz(mcmc)
    mcmc.run(random.key(0), extra_fields=["~z.centre"])
    with pytest.raises(ValueError, match=r"no draws of \['centre'\]"):
        phylo.to_arviz(mcmc)
    assert list(phylo.from_arviz(phylo.to_arviz(mcmc, log_likelihood=False))) == ["sd"]


def format_one():
    """Format 1 spelled out, apart from the writer. Later releases must read it as it is."""
    coords = {"chain": [0], "draw": [0]}
    attrs = {"numpyro_site": "gene/t", "tree_kind": "unrooted"}
    trees = {
        "gene.t_parent": (("chain", "draw", "gene.t_node"), [[[5, 5, 4, 4, 5, -1]]], attrs),
        "gene.t_branch_lengths": (("chain", "draw", "gene.t_branch"), [[[1.0, 2, 3, 4, 5]]]),
    }
    taxa = {"gene.t_taxon": ["d", "c", "b", "a"]}
    return {
        "posterior": xarray.Dataset({"kappa": (("chain", "draw"), [[2.0]])}, coords),
        "trees": xarray.Dataset(trees, coords | taxa, {"format_version": 1}),
    }


def test_reads_format_one(tmp_path):
    xarray.DataTree.from_dict(format_one()).to_netcdf(tmp_path / "old.nc", engine="h5netcdf")
    samples = phylo.from_arviz(tmp_path / "old.nc")
    assert samples["gene/t"][0].to_newick() == "(d:1.0,c:2.0,(b:3.0,a:4.0):5.0);"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda trees: trees.assign_attrs(format_version=2), "format 2.*Upgrade"),
        (lambda trees: trees["gene.t_parent"].attrs.update(tree_kind="x") or trees, "kind 'x'"),
        (lambda trees: trees.drop_vars("gene.t_branch_lengths"), "missing"),
        (lambda trees: trees.drop_vars("gene.t_taxon"), "missing"),
        (lambda trees: trees.isel({"gene.t_taxon": [1, 2, 3]}), "not trees"),
        (lambda trees: trees.isel({"gene.t_node": [0, 1, 2, 3, 5]}), "not trees"),
        (lambda trees: trees.assign_coords(draw=[1]), "different chains or draws"),
    ],
)
def test_refuses_trees_that_it_could_misread(change, message):
    groups = format_one()
    groups["trees"] = change(groups["trees"])
    with pytest.raises(phylo.InputError, match=message):
        phylo.from_arviz(xarray.DataTree.from_dict(groups))


def test_annotations_and_polytomies_are_stored(tmp_path):
    texts = '(a[&r=0.5,at={1.5,{2}}]:1,b[&host="b\'at"]:1,c[&n=1]:1,d[&n=true]:2);', "((a,b)9,c,d);"
    trees = phylo.stack_trees(map(phylo.parse_newick, texts))
    write_netcdf(phylo.to_arviz(trees), tmp_path / "trees.nc")
    found = phylo.from_arviz(tmp_path / "trees.nc")["tree"]
    assert [tree.to_newick() for tree in found] == [tree.to_newick() for tree in trees]


def test_the_summary_shows_chains_that_are_stuck_on_one_split():
    rng = np.random.default_rng(0)
    shapes = "((a,b),c,d)", "((a,c),b,d)", "((a,d),b,c)"
    texts = [f"({x},{y.upper()},o);" for x in shapes for y in shapes]
    trees = phylo.stack_trees(map(phylo.parse_newick, texts))
    mixing = rng.integers(3, size=(2, 300))
    r_hat = az.summary(phylo.to_arviz(trees[mixing + [[0], [3]] * (rng.random((2, 300)) < 0.9)]))
    assert float(r_hat["r_hat"]["tree_worst_split"]) > 1.5
    assert az.summary(phylo.to_arviz(trees[mixing]))["r_hat"].astype(float).max() < 1.02


def test_refuses_other_files(tmp_path):
    (tmp_path / "text.nc").write_text("(a,b,c);")
    xarray.Dataset({"x": 1}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    for name, message in [("absent", "No such"), ("text", "netCDF"), ("other", "no posterior")]:
        with pytest.raises(phylo.InputError, match=f"{name}.nc.*{message}"):
            phylo.from_arviz(tmp_path / f"{name}.nc")


def test_arviz_loads_on_first_use():
    code = "import sys, numpyro_phylo; assert not {'arviz', 'xarray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_model_may_use_methods_that_only_jax_arrays_have():
    def model():
        means = numpyro.sample("means", dist.Normal(np.zeros(2))).at[0].set(1.0)
        numpyro.sample("seen", dist.Normal(means), obs=np.ones(2))

    mcmc = MCMC(NUTS(model), num_warmup=0, num_samples=1, progress_bar=False)
    mcmc.run(random.key(0))
    values = phylo.to_arviz(mcmc).log_likelihood["seen"].values
    assert values[0, 0, 0] == pytest.approx(-np.log(2 * np.pi) / 2)

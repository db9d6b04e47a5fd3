import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer.util import log_density
from scipy import stats

import numpyro_phylo as phylo

TIPS = phylo.TipDates(list("abcd"), [2019.0, 2020.0, 2018.5, 2014.7])
TREE = phylo.dated(phylo.parse_newick("(((a:1,b:2):0.5,c:1):3,d:0.2);"), TIPS)


def factor(function, taxa, *arguments, **options):
    return log_density(function, ("clade", TREE, list(taxa), *arguments), options, {})[0]


@pytest.mark.parametrize(
    ("taxa", "options", "expected"),
    [
        ("ab", {"height": dist.Normal(1.0, 2.0)}, stats.norm(1, 2).logpdf(2)),
        ("ac", {"date": dist.Normal(2017.0, 1.0)}, stats.norm.logpdf(0.5)),
        ("ac", {"date": dist.Exponential(), "offset": 2017.0}, -0.5),
        ("ad", {"height": dist.Exponential(), "offset": 5.0}, -0.5),
        ("ad", {"height": dist.Exponential(validate_args=False), "offset": 6.0}, -np.inf),
        ("c", {"height": dist.Uniform(1.0, 3.0)}, -np.log(2)),
        ("abc", {"height": dist.Uniform(1.0, 3.0), "monophyletic": True}, -np.log(2)),
        ("ac", {"height": dist.Uniform(1.0, 3.0), "monophyletic": True}, -np.inf),
    ],
)
def test_a_calibration_is_the_density_of_an_age(taxa, options, expected):
    assert factor(phylo.calibration, taxa, **options) == pytest.approx(expected)


def test_monophyly_needs_the_root_outside_the_clade():
    assert [factor(phylo.monophyly, taxa) for taxa in ("ab", "cd")] == [0, -np.inf]


@pytest.mark.parametrize(
    ("taxa", "options", "message"),
    [
        ("ab", {}, "height or else a date"),
        ("ab", {"height": dist.Normal(), "date": dist.Normal()}, "height or else a date"),
        ("ab", {"height": 3.0}, "distribution of one number"),
        ("ab", {"height": dist.ImproperUniform(dist.constraints.positive, (), ())}, "proper"),
        ("ab", {"height": dist.Normal(), "offset": np.ones(2)}, "one number for its offset"),
        ("ax", {"height": dist.Normal()}, "no taxon"),
        ("", {"height": dist.Normal()}, "at least one"),
    ],
)
def test_faulty_calibrations_are_refused(taxa, options, message):
    with pytest.raises(ValueError, match=message):
        factor(phylo.calibration, taxa, **options)

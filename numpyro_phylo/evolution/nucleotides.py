"""Nucleotide models with closed forms. States are in the order A, C, G, T."""

from typing import Any, ClassVar

import numpy as np
from jax.typing import ArrayLike

from numpyro_phylo.evolution.parameters import nonnegative
from numpyro_phylo.evolution.spectrum import Spectrum
from numpyro_phylo.evolution.substitution import ClosedFormModel, Mk

_PURINES = np.array([1.0, 0.0, 1.0, 0.0])
_AMONG_PURINES = np.outer(_PURINES, _PURINES)
_AMONG_PYRIMIDINES = np.outer(1 - _PURINES, 1 - _PURINES)


class JC69(Mk):
    """Equal rates and frequencies (Jukes and Cantor 1969)."""

    def __init__(self) -> None:
        super().__init__(4)


class TN93(ClosedFormModel):
    """Two kinds of transition (Tamura and Nei 1993).

    :param kappa_ag: the exchangeability of A and G, over that of a transversion.
    :param kappa_ct: the same for C and T.
    :param freqs: the stationary frequencies.
    """

    event_dims: ClassVar = {"kappa_ag": 0, "kappa_ct": 0, "freqs": 1}
    required_states = 4

    def __init__(self, kappa_ag: ArrayLike, kappa_ct: ArrayLike, freqs: ArrayLike) -> None:
        self.kappa_ag = nonnegative("kappa", kappa_ag)
        self.kappa_ct = nonnegative("kappa", kappa_ct)
        self.freqs = freqs

    def exchangeabilities(self) -> Any:
        return 1 + (self.kappa_ag - 1) * _AMONG_PURINES + (self.kappa_ct - 1) * _AMONG_PYRIMIDINES

    def spectrum(self) -> Spectrum:
        """One term mixes purines with pyrimidines, and one mixes the bases within each class."""
        a, c, g, t = (self.freqs[i] for i in range(4))
        purines, pyrimidines = a + g, c + t
        mean_rate = 2 * (self.kappa_ag * a * g + self.kappa_ct * c * t + purines * pyrimidines)
        between, in_purines, in_pyrimidines = np.eye(3)
        rates = (
            between
            + in_purines * (purines * self.kappa_ag + pyrimidines)
            + in_pyrimidines * (pyrimidines * self.kappa_ct + purines)
        )
        class_average = self.freqs * (_AMONG_PURINES / purines + _AMONG_PYRIMIDINES / pyrimidines)
        within = np.multiply.outer(in_purines, _AMONG_PURINES)
        within += np.multiply.outer(in_pyrimidines, _AMONG_PYRIMIDINES)
        projectors = between[:, None, None] * (class_average - self.freqs)
        return Spectrum(-rates / mean_rate, projectors + within * (np.eye(4) - class_average))


class HKY(TN93):
    """Transitions are `kappa` times as exchangeable as transversions (Hasegawa et al. 1985)."""

    def __init__(self, kappa: ArrayLike, freqs: ArrayLike) -> None:
        super().__init__(kappa, kappa, freqs)


class K80(HKY):
    """`HKY` with equal frequencies (Kimura 1980)."""

    def __init__(self, kappa: ArrayLike) -> None:
        super().__init__(kappa, np.full(4, 0.25))

"""How a guide that draws everything at once shows its parameters and values to NumPyro."""

from typing import Any

import numpyro
from jax import Array
from numpyro.distributions import Distribution, constraints
from numpyro.primitives import mutable


def read_tables(name: str, value: Any, constraint: Any) -> Any:
    if numpyro.get_mask() is not False:
        return numpyro.param(name, value, constraint=constraint)
    # Predictive stores every site for every draw, and these tables can take megabytes. A mutable
    # site gets its own copy of the dict, which can be emptied.
    held = mutable(name, dict(value))
    tables = dict(held)
    held.clear()
    return tables


class Drawn(Distribution):
    """A value that the guide has drawn already, which a stock objective must not train on."""

    support = constraints.real
    pytree_data_fields = ("value",)
    pytree_aux_fields = ("refusal",)

    def __init__(self, value: Any, refusal: str) -> None:
        self.value, self.refusal = value, refusal
        super().__init__((), value.shape)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Any:
        return self.value

    def log_prob(self, value: Any) -> Array:
        raise TypeError(self.refusal)

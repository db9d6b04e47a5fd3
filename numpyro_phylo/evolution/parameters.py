"""The base of models whose parameters may be traced and batched."""

import copy
from typing import Any, ClassVar, Self

import jax
import numpy as np

from numpyro_phylo.compiled.arrays import as_floats, is_concrete, namespace


class Parameterised:
    """A pytree whose leaves are the attributes named in `event_dims`.

    Each has that many trailing axes of its own, and may have batch axes before them, as under a
    plate. Methods handle one member of the batch: `PhyloCTMC` maps over the rest.
    """

    event_dims: ClassVar[dict[str, int]] = {}

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    def tree_flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        fixed = tuple(item for item in vars(self).items() if item[0] not in self.event_dims)
        return [getattr(self, name) for name in self.event_dims], fixed

    @classmethod
    def tree_unflatten(cls, fixed: tuple[Any, ...], parameters: list[Any]) -> Self:
        model = object.__new__(cls)
        vars(model).update(fixed)
        vars(model).update(zip(cls.event_dims, parameters, strict=True))
        return model

    @property
    def batch_shape(self) -> tuple[int, ...]:
        shapes = []
        for name, dims in self.event_dims.items():
            value = getattr(self, name)
            if isinstance(value, Parameterised):
                shapes.append(value.batch_shape)
            else:
                shapes.append(np.shape(value)[: np.ndim(value) - dims])
        return np.broadcast_shapes(*shapes)

    def flatten_batch(self, shape: tuple[int, ...]) -> Self:
        """Broadcast to a batch shape, and merge its axes into one."""
        model = copy.copy(self)
        for name, dims in self.event_dims.items():
            value = getattr(self, name)
            if isinstance(value, Parameterised):
                setattr(model, name, value.flatten_batch(shape))
            else:
                setattr(model, name, flatten_batch(value, dims, shape))
        return model


def flatten_batch(value: Any, event_dims: int, shape: tuple[int, ...]) -> Any:
    event_shape = np.shape(value)[np.ndim(value) - event_dims :]
    return namespace(value).broadcast_to(value, shape + event_shape).reshape(-1, *event_shape)


def nonnegative(name: str, value: Any) -> Any:
    """A parameter as an array, checked if its value is known, and otherwise NaN if negative."""
    value = as_floats(value)
    if not is_concrete(value):
        return namespace(value).where(value < 0, np.nan, value)
    if not np.all(np.isfinite(value) & (value >= 0)):
        raise ValueError(f"{name} must be finite and not negative, found {value}.")
    return value


def positive(name: str, value: Any) -> Any:
    value = nonnegative(name, value)
    if is_concrete(value) and not np.all(value):
        raise ValueError(f"{name} must be positive, found {value}.")
    return value


def proportion(name: str, value: Any) -> Any:
    value = nonnegative(name, value)
    if is_concrete(value) and np.any(value > 1):
        raise ValueError(f"{name} must be at most one, found {value}.")
    return namespace(value).where(value > 1, np.nan, value)


def single(name: str, value: Any) -> Any:
    if np.ndim(value):
        raise ValueError(f"{name} must be one number, found shape {np.shape(value)}.")
    return value


def probabilities(name: str, value: Any, size: int | None = None) -> Any:
    """Probabilities along the last axis, with rounding error divided out."""
    value = nonnegative(name, value)
    if value.ndim == 0 or size not in (None, value.shape[-1]):
        raise ValueError(
            f"{name} must have {size or 'several'} entries, found shape {value.shape}."
        )
    total = value.sum(axis=-1, keepdims=True)
    if is_concrete(total) and np.any(abs(total - 1) > 0.02):
        raise ValueError(f"{name} must sum to one, found {value}.")
    return value / total

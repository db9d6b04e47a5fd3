"""The dialect of Numba that kernels are written in: no allocation, and state by reference."""

from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from numpyro_phylo.compiled.fragments import FragmentCompiler

#: The LLVM triple, CPU name and CPU features that code is compiled for.
TARGET = cpu_target.target_context.codegen().magic_tuple()

_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "forceinline": False,  # It would otherwise be inherited from the first caller.
    "pipeline_class": FragmentCompiler,
}
INLINE = _OPTIONS | {"forceinline": True}


def compiled(function: Callable[..., Any], options: dict[str, Any] = _OPTIONS) -> Any:
    """Compile a function for use by other compiled code. It has no bounds checks."""
    dispatcher = numba.njit(function, **options)
    find_template = dispatcher.get_call_template
    # Numba would compile it again for each constant that it is called with.
    dispatcher.get_call_template = lambda args, kws: find_template([*map(_widened, args)], kws)
    return dispatcher


def inlined(function: Callable[..., Any]) -> Any:
    """Like `compiled`, for small functions in inner loops."""
    return compiled(function, INLINE)


def _widened(kind: Any) -> Any:
    kind = types.unliteral(kind)
    return types.intp if kind == types.int32 else kind


class Reference(types.Type):
    """A pointer to a named tuple: one word to pass, and with fields that can be assigned."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target})")

    @property
    def mangling_args(self) -> tuple[str, tuple[int]]:
        return self.target.instance_class.__name__, (self._code,)


@register_model(Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@intrinsic
def by_reference(_: Any, value: Any) -> Any:
    """Put a named tuple on the stack. The result is valid until the calling function returns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once_value(builder, args[0])

    return Reference(value)(value), emit


@infer_getattr
class _ReferenceFields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> Any:
        return dict(zip(kind.target.fields, kind.target, strict=True)).get(name)


@lower_getattr_generic(Reference)
def _get_field(context: Any, builder: Any, kind: Reference, pointer: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, kind.target.fields.index(name)))


@lower_setattr_generic(Reference)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    kind, value_kind = signature.args
    index = kind.target.fields.index(name)
    value = context.cast(builder, args[1], value_kind, kind.target[index])
    builder.store(value, cgutils.gep_inbounds(builder, args[0], 0, index))

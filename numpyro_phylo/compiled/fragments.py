"""Compiling a kernel's functions together, once.

Numba optimises each function with all that it calls, and makes machine code for it. A kernel of
many small functions would pay for the deepest ones dozens of times. Here a function is only lowered
to LLVM, and the handler that links it does the rest.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class FragmentCompiler(Compiler):
    """A `pipeline_class` for functions that Python never calls."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Fragment(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _Fragment(JITCodeLibrary):
    @property
    def codegen(self) -> Any:
        """Once lowered, a function is asked to bind Python objects, and has no place for them."""
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """This function and all that it reaches. A linker drops what nothing has asked for yet."""
        module = super()._get_module_for_linking().clone()
        for library in _callers_first(self, {})[1:]:
            module.link_in(JITCodeLibrary._get_module_for_linking(library), preserve=True)
        return module


def _callers_first(library: Any, finished: dict[Any, None]) -> list[Any]:
    for callee in library._linking_libraries if isinstance(library, _Fragment) else ():
        if callee not in finished:
            _callers_first(callee, finished)
    finished[library] = None
    return [*reversed(finished)]

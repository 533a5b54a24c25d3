"""Compiles the functions that an env reaches, each through `rewrite`."""

import re
from typing import Any

import numba
from numba.core import compiler, untyped_passes
from numba.core.compiler_machinery import FunctionPass, register_pass

from vecconn.compiler import super_opcode
from vecconn.compiler.emit import INLINED
from vecconn.compiler.errors import CompileError, explain, place
from vecconn.compiler.rewrite import Rewriter

_LINES = re.compile(r'\0"?,? (?:line |\()(\d+)')
# Our own functions index within bounds by construction.
_TRUSTED = ("vecconn.core.", "vecconn.compiler.")


class Linker:
    """Gives each function of one build its dispatcher. A new build sees edited globals."""

    def __init__(self) -> None:
        super_opcode.install()
        self._dispatchers: dict[Any, Any] = {}

    def link(self, function: Any, stored: bool = False) -> Any:
        """If the caller only stores the result, an array display in `return` needs no array."""
        if (function, stored) not in self._dispatchers:
            checked = not str(function.__module__).startswith(_TRUSTED)
            pipeline = type("Pipeline", (_Pipeline,), {"linker": self, "stored": stored})
            jit = numba.njit(pipeline_class=pipeline, boundscheck=checked, **INLINED)
            self._dispatchers[function, stored] = jit(function)
        return self._dispatchers[function, stored]


class _Pipeline(compiler.CompilerBase):
    linker: Linker
    stored: bool

    def define_pipelines(self) -> list[Any]:
        self.state.linker, self.state.stored = self.linker, self.stored
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_Rewrite, untyped_passes.InlineClosureLikes)
        passes.finalize()
        return [passes]

    def compile_extra(self, function: Any) -> Any:
        try:
            return super().compile_extra(function)
        except CompileError:
            raise
        except Exception as error:
            # Not a numba error, so the callers' compilations let it through unwrapped.
            code, at = function.__code__, getattr(error, "loc", None)
            line = at.line if at and at.filename == code.co_filename else None
            report = str(error)
            lines = [int(n) for n in _LINES.findall(report.replace(code.co_filename, "\0"))]
            line = line or next(iter(lines), code.co_firstlineno)
            raise explain(report, place(code.co_filename, line)) from None


@register_pass(mutates_CFG=False, analysis_only=False)
class _Rewrite(FunctionPass):
    _name = "vecconn_rewrite"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        Rewriter(state).run()
        return True

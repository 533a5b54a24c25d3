"""Teaches numba `LOAD_SUPER_ATTR`, which `super().method` compiles to from Python 3.12."""

from typing import Any

from numba.core import byteflow, interpreter, ir


def _trace(runner: Any, state: Any, instruction: Any) -> None:
    instance, cls, function = state.pop(), state.pop(), state.pop()
    state.push(state.make_temp())
    # The stack ends up as after a plain attribute load, whose flag is the same bit.
    runner.op_LOAD_ATTR(state, instruction)
    state.instructions[-1][1].update(function=function, arguments=(cls, instance))


def _interpret(
    self: Any, instruction: Any, item: str, res: str, function: str, arguments: Any
) -> None:
    call = ir.Expr.call(self.get(function), [self.get(each) for each in arguments], (), self.loc)
    self.store(call, item)
    self.store(
        ir.Expr.getattr(self.get(item), self.code_names[instruction.arg >> 2], self.loc), res
    )


def install() -> None:
    byteflow.TraceRunner.op_LOAD_SUPER_ATTR = _trace
    interpreter.Interpreter.op_LOAD_SUPER_ATTR = _interpret

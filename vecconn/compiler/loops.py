"""The loops of a kernel over one tile of envs, as LLVM IR.

Each loop is a function of its own whose columns are `noalias` arguments. That, and copying each
env's small entries to the stack, is what lets LLVM vectorise a method written for one env.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils
from numba.extending import intrinsic

from vecconn.compiler import control
from vecconn.compiler.emit import BYTE, POINTER, WORD, inlined, llvm_function, offset, resolve
from vecconn.compiler.plan import Column, Plan
from vecconn.compiler.views import View, make_view

# A failure is one word: its row, counted down so that the first is the largest, then its exception.
_ROW_SHIFT = 52
_FLAGS = ir.VectorType(BYTE, 64)


def _element(context: Any, column: Column) -> Any:
    return context.get_data_type(numba.from_dtype(column.dtype))


def _load_word(builder: Any, words: Any, index: int) -> Any:
    return builder.load(builder.gep(builder.inttoptr(words, WORD.as_pointer()), [WORD(index)]))


def _column_start(builder: Any, plan: Plan, words: Any, column: Column, first: Any) -> Any:
    index = control.COLUMNS + 2 * list(plan.columns).index(column.name)
    moved = builder.mul(first, _load_word(builder, words, index + 1))
    return builder.inttoptr(builder.add(_load_word(builder, words, index), moved), POINTER)


class _Visitor:
    """Emits the call of a row function for one env."""

    def __init__(self, context: Any, function: Any, plan: Plan, callee: Any, dense: bool) -> None:
        self.context, self.plan, self.callee, self.dense = context, plan, callee, dense
        self.builder = builder = ir.IRBuilder(function.append_basic_block("entry"))
        self.count, *pointers = function.args
        self.pointers = dict(zip(plan.columns.values(), pointers, strict=True))
        self.failures = cgutils.alloca_once(builder, WORD, control.TILE)

    def _each_item(self, column: Column, *pointers: Any) -> Any:
        kind = _element(self.context, column).as_pointer()
        typed = [self.builder.bitcast(pointer, kind) for pointer in pointers]
        for index in range(column.size):
            yield [self.builder.gep(pointer, [WORD(index)], inbounds=True) for pointer in typed]

    def visit(self, row: Any, turn: Any) -> None:
        context, builder = self.context, self.builder
        frame = cgutils.alloca_once(builder, POINTER, len(self.pointers))
        results = []
        for index, (column, start) in enumerate(self.pointers.items()):
            place = home = offset(builder, start, builder.mul(row, WORD(column.stride)))
            if column.role == "scratch" or (self.dense and column.staged and column.size):
                element = _element(context, column)
                place = builder.bitcast(cgutils.alloca_once(builder, element, column.size), POINTER)
                blank = column.role in ("output", "cleared", "scratch")
                for source, target in self._each_item(column, home, place):
                    builder.store(element(0) if blank else builder.load(source), target)
                if column.role in ("state", "output", "cleared"):
                    results.append((column, place, home))
            elif self.dense and column.role == "cleared":
                cgutils.memset(builder, home, WORD(column.stride), 0)
            builder.store(place, builder.gep(frame, [WORD(index)]))
        raised = builder.call(self._row_function(), [builder.bitcast(frame, POINTER)])
        for column, place, home in results:
            for source, target in self._each_item(column, place, home):
                builder.store(builder.load(source), target)
        # No early exit: a loop that runs to its end can vectorise.
        rank = builder.shl(builder.sub(WORD(control.TILE), row), WORD(_ROW_SHIFT))
        failure = builder.select(
            cgutils.is_null(builder, raised), raised, builder.or_(rank, raised)
        )
        builder.store(failure, builder.gep(self.failures, [turn]))

    def _row_function(self) -> Any:
        """Returns 0, 1 for an unknown failure, or an exception's address.

        As a function, its status variables last for one env, and so tie no env to the next.
        """
        module, callee = self.builder.module, self.callee
        function = ir.Function(
            module, ir.FunctionType(WORD, [POINTER]), module.get_unique_name("row")
        )
        function.linkage = "internal"
        function.attributes.add("alwaysinline")
        builder = ir.IRBuilder(function.append_basic_block("entry"))
        views = [make_view(builder, function.args[0], WORD(0))] * len(self.plan.roots)
        status, _ = self.context.call_internal_no_propagate(
            builder, callee.fndesc, callee.signature, views
        )
        unknown = builder.zext(status.is_error, WORD)
        builder.ret(
            builder.select(status.is_user_exc, builder.ptrtoint(status.excinfoptr, WORD), unknown)
        )
        return function

    def _finish(self, visited: Any) -> None:
        """Return the first failure. Inside the main loop, this would often block SIMD."""
        builder = self.builder
        worst = cgutils.alloca_once_value(builder, WORD(0))
        with cgutils.for_range(builder, visited) as loop:
            failure = builder.load(builder.gep(self.failures, [loop.index]))
            builder.store(
                llvm_function(builder, "llvm.umax.i64", WORD, failure, builder.load(worst)), worst
            )
        builder.ret(builder.load(worst))

    def visit_all(self) -> None:
        with cgutils.for_range(self.builder, self.count) as loop:
            self.visit(loop.index, loop.index)
        self._finish(self.count)

    def visit_flagged(self) -> None:
        """Compact the flags into ids, 64 at a time, and visit only those envs."""
        builder = self.builder
        ids = cgutils.alloca_once(builder, WORD, control.TILE + 64)
        found = cgutils.alloca_once_value(builder, WORD(0))
        flags = self.pointers[self.plan.columns["flagged"]]
        with cgutils.for_range_slice(builder, WORD(0), self.count, WORD(64)) as (first, _):
            chunk = builder.bitcast(offset(builder, flags, first), _FLAGS.as_pointer())
            raised = builder.icmp_unsigned("!=", builder.load(chunk, align=1), _FLAGS(None))
            # The last chunk runs past the tile, into padding or other envs' flags.
            beyond = builder.sub(builder.add(first, WORD(64)), self.count)
            beyond = llvm_function(builder, "llvm.smax.i64", WORD, beyond, WORD(0))
            bits = builder.and_(builder.bitcast(raised, WORD), builder.lshr(WORD(-1), beyond))
            total, start = builder.ctpop(bits), builder.load(found)
            left = cgutils.alloca_once_value(builder, bits)
            # Eight at a time whatever the count, so that the branch is predictable.
            with cgutils.for_range_slice(builder, WORD(0), total, WORD(8)) as (taken, _):
                bits = builder.load(left)
                for lane in range(8):
                    place = builder.add(builder.add(start, taken), WORD(lane))
                    row = builder.add(first, builder.cttz(bits, cgutils.false_bit))
                    builder.store(row, builder.gep(ids, [place]))
                    bits = builder.and_(bits, builder.sub(bits, WORD(1)))
                builder.store(bits, left)
            builder.store(builder.add(start, total), found)
        # The step did not touch these columns, so their cache misses had better overlap.
        cold = [
            self.plan.columns[name] for name in ("streams", "episode_returns", "episode_lengths")
        ]
        with cgutils.for_range(builder, builder.load(found)) as loop:
            row = builder.load(builder.gep(ids, [loop.index]))
            for column in [*cold, *self.plan.finals.values()]:
                entry = offset(
                    builder, self.pointers[column], builder.mul(row, WORD(column.stride))
                )
                hints = map(ir.IntType(32), (1, 3, 1))  # For writing, keep it close, data.
                llvm_function(builder, "llvm.prefetch.p0", ir.VoidType(), entry, *hints)
        with cgutils.for_range(builder, builder.load(found)) as loop:
            self.visit(builder.load(builder.gep(ids, [loop.index])), loop.index)
        self._finish(builder.load(found))


def tile_loop(plan: Plan, function: Any, name: str, dense: bool) -> Any:
    """A primitive `(words, first, count)` that runs a row function over a tile.

    It visits every env if `dense`, else the flagged ones, and returns zero or a failure.
    """
    views = tuple(View(plan, root) for root in plan.roots)

    @intrinsic
    def run(typing: Any, words: Any, first: Any, count: Any) -> Any:
        callee = function.overloads[resolve(typing, function, views)[1].args]

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([callee.library])
            kind = ir.FunctionType(WORD, [WORD] + [POINTER] * len(plan.columns))
            loop = ir.Function(builder.module, kind, name)
            loop.attributes.add("noinline")
            for pointer, label in zip(loop.args[1:], plan.columns, strict=True):
                pointer.name = label if label.isidentifier() else "column"
                pointer.add_attribute("noalias")
            visitor = _Visitor(context, loop, plan, callee, dense)
            visitor.visit_all() if dense else visitor.visit_flagged()
            loop.linkage = "internal"
            columns = plan.columns.values()
            starts = [_column_start(builder, plan, values[0], each, values[1]) for each in columns]
            return builder.call(loop, [values[2], *starts])

        return types.int64(types.int64, types.int64, types.int64), emit

    return run


def action_check(plan: Plan) -> Any:
    """A primitive `(words, count)` that tells whether any action is out of range or NaN."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        invalid = cgutils.alloca_once_value(builder, WORD(0))
        rows = builder.mul(values[1], WORD(len(plan.agents)))
        for leaf, column in zip(plan.action_leaves, plan.actions, strict=True):
            bounds = leaf.integer_range()
            if bounds is None and column.dtype.kind != "f":
                continue
            element, size = _element(context, column), column.size // column.shape[0]
            start = _column_start(builder, plan, values[0], column, WORD(0))
            start = builder.bitcast(start, element.as_pointer())
            with cgutils.loop_nest(builder, [rows, WORD(size)], WORD) as (row, item):
                value = builder.load(
                    builder.gep(start, [builder.add(builder.mul(row, WORD(size)), item)])
                )
                if bounds is None:
                    wrong = builder.fcmp_unordered("uno", value, value)
                else:
                    low, high = (
                        _lookup(builder, element, each, leaf.shape, item) for each in bounds
                    )
                    wrong = builder.icmp_unsigned(
                        ">", builder.sub(value, low), builder.sub(high, low)
                    )
                builder.store(
                    builder.or_(builder.load(invalid), builder.zext(wrong, WORD)), invalid
                )
        return cgutils.is_not_null(builder, builder.load(invalid))

    return intrinsic(lambda typing, words, count: (types.boolean(types.int64, types.int64), emit))


def _lookup(builder: Any, element: Any, values: Any, shape: tuple[int, ...], index: Any) -> Any:
    items = np.broadcast_to(values, shape).ravel().tolist()
    if len(set(items)) == 1:
        return element(items[0])
    table = cgutils.global_constant(
        builder, "bounds", cgutils.create_constant_array(element, items)
    )
    return builder.load(builder.gep(table, [WORD(0), index]))


@inlined
def failed_row(failure: int) -> int:
    return control.TILE - (failure >> _ROW_SHIFT)


@intrinsic
def raise_failure(typing: Any, failure: Any) -> Any:
    """Go on with the exception that a row raised."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        raised = builder.and_(values[0], WORD((1 << _ROW_SHIFT) - 1))
        with builder.if_then(builder.icmp_unsigned(">", raised, WORD(1))):
            pointer = builder.inttoptr(raised, callconv.excinfo_ptr_t)
            status = context.call_conv._get_return_status(
                builder, callconv.RETCODE_USEREXC, pointer
            )
            context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64), emit

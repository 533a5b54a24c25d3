"""What a kernel does for one env. To `episodes`, that env is a batch of one."""

from typing import Any

from numba.core import cgutils
from numba.extending import intrinsic

from vecconn.compiler import control
from vecconn.compiler.emit import WORD, procedure
from vecconn.compiler.plan import Plan
from vecconn.compiler.views import address, agent_bytes
from vecconn.core import episodes


def step_row(env: Any, actions: Any, out: Any, table: Any) -> None:
    if table.multi_agent:
        for agent in range(table.agents):
            out[agent].present = table.running[agent]
        if table.playing[0]:
            env.step(actions, out)
        for agent in range(table.agents):
            table.present[agent] = out[agent].present
    elif table.running[0]:
        env.step(actions[0], out[0])
    for agent in range(table.agents):
        table.rewards[agent] = out[agent].reward
        table.terminated[agent] = out[agent].terminated
        table.truncated[agent] = out[agent].truncated
    if table.multi_agent:
        table.flagged[0] = episodes.settle_world(table, 0)
    else:
        table.flagged[0] = episodes.settle(table, 0)


def attend_row(env: Any, actions: Any, out: Any, table: Any) -> None:
    due = table.command == control.RESET or episodes.conclude(table, 0)
    table.flagged[0] = due
    if due and table.command != control.STEP_AND_HOLD:
        for agent in range(table.agents):
            table.clear_info(agent)
        if table.multi_agent:
            for agent in range(table.agents):
                out[agent].present = True
            env.reset(out)
            for agent in range(table.agents):
                table.present[agent] = out[agent].present
        else:
            env.reset(out[0])
        episodes.begin(table, 0)


def _move(pairs: Any) -> Any:
    """A table method that, for one row, fills each target column from its source or with zeros."""

    @intrinsic
    def move(typing: Any, table: Any, row: Any) -> Any:
        def body(context: Any, builder: Any, view: Any, agent: Any) -> None:
            for target, source in pairs(table.plan):
                into, size = address(builder, table.plan, view, target, agent), agent_bytes(target)
                if source is None:
                    cgutils.memset(builder, into, WORD(size), 0)
                else:
                    origin = address(builder, table.plan, view, source, agent)
                    cgutils.raw_memcpy(builder, into, origin, WORD(size), 1)

        return procedure(body, table, row)

    return move


class Table:
    """The settings and moves that `episodes` expects beside the columns."""

    save_final = _move(lambda plan: [(final, column) for column, final in plan.finals.items()])
    repeat_final = _move(lambda plan: [(each, plan.finals[each]) for each in plan.observations])
    blank = _move(lambda plan: [(column, None) for column in plan.finals])
    clear_info = _move(lambda plan: [(column, None) for column in plan.infos])

    def __init__(self, plan: Plan) -> None:
        self.agents, self.multi_agent = len(plan.agents), plan.multi_agent

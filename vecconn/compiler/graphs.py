"""Orders, loops and cycles of directed graphs."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

Node = TypeVar("Node", bound=Hashable)


def postorder(roots: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The reachable nodes, each after those that it leads to, cycles aside."""
    order: list[Node] = []
    seen: set[Node] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        path = [(root, iter(successors(root)))]
        while path:
            node, remaining = path[-1]
            for following in remaining:
                if following not in seen:
                    seen.add(following)
                    path.append((following, iter(successors(following))))
                    break
            else:
                order.append(node)
                path.pop()
    return order


class Loops(NamedTuple, Generic[Node]):
    """The nodes in reverse postorder, and the body of each loop by its header."""

    order: list[Node]
    bodies: dict[Node, set[Node]]


def find_loops(entry: Node, successors: Callable[[Node], Iterable[Node]]) -> Loops[Node]:
    """A body holds the entry only if that is its header, or if the loop has a second way in."""
    order = postorder([entry], successors)[::-1]
    rank = {node: index for index, node in enumerate(order)}
    predecessors: dict[Node, list[Node]] = {node: [] for node in order}
    for node in order:
        for following in successors(node):
            predecessors[following].append(node)
    bodies: dict[Node, set[Node]] = {}
    for header in order:
        waiting = [node for node in predecessors[header] if rank[node] >= rank[header]]
        if waiting:
            bodies[header] = body = {header}
            while waiting:
                node = waiting.pop()
                if node not in body:
                    body.add(node)
                    waiting += predecessors[node]
    return Loops(order, bodies)


def on_cycles(roots: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """The nodes that lead back to themselves."""
    order = postorder(roots, successors)
    rank = {node: index for index, node in enumerate(order)}
    if all(rank[each] < rank[node] for node in order for each in successors(node)):
        return set()
    return {node for node in order if node in postorder(successors(node), successors)}

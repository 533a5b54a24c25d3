"""The objects that an env is made of, whose attributes the compiler treats one by one.

A vecconn env is one object. A Gymnasium env is often several: wrappers, the env inside, a game that
this drives, spaces. Each attribute of each such *component* is a constant or is state by itself,
and is named by its path, as in `env.game.score`. All other objects live on the env's heap.
"""

import random
from collections.abc import Collection, Iterable, Mapping

import gymnasium
import numpy as np

from vecconn.core.objects import contents, is_plain_class, own_attributes, walk

# Each component gets its own copy of the methods that it runs, so a long chain is not followed.
_MOST_COMPONENTS = 48


class Holder:
    """The root of a Gymnasium env's components.

    Attributes:
        numpy_stream: What `np.random` is to this env. None until it is drawn from after a seeding.
        python_stream: The same for `random`.
    """

    def __init__(self, env: gymnasium.Env[object, object]) -> None:
        self.env = env
        self.numpy_stream: np.random.RandomState | None = None
        self.python_stream: random.Random | None = None


def joined_path(path: str, attribute: str) -> str:
    return f"{path}.{attribute}" if path else attribute


def attributes_of(objects: Mapping[str, object]) -> dict[str, object]:
    """By path, the attributes of some components."""
    return {
        joined_path(path, name): value
        for path, component in objects.items()
        for name, value in own_attributes(component).items()
    }


def find_components(root: object, shared: Collection[int] = ()) -> dict[str, object]:
    """By path, the plain objects that attributes alone lead to. `shared` has `id`s to leave out."""
    # One of many in a list is better off on the heap, where all of them share their code.
    listed = {
        id(item)
        for each in walk([root], set(shared))
        if isinstance(each, Collection) and not is_plain_class(type(each))
        for item in contents(each)
    }
    found, paths, seen = {"": root}, [""], {id(root), *shared}
    for path in paths:
        for name, value in own_attributes(found[path]).items():
            if id(value) in seen or not is_plain_class(type(value)):
                continue
            has_room = len(found) < _MOST_COMPONENTS and id(value) not in listed
            if has_room or isinstance(value, gymnasium.Env):
                seen.add(id(value))
                paths.append(joined_path(path, name))
                found[paths[-1]] = value
    return found


class Components:
    """The components of the one env from which a batch is compiled.

    Args:
        objects: By path. The root's is "".
        common: Objects that other envs are known to hold too.

    Attributes:
        attributes: By path.
        ids: The `id` of each component.
    """

    def __init__(self, objects: Mapping[str, object], common: Iterable[object] = ()) -> None:
        self.objects, self.root, self.common = objects, objects[""], tuple(common)
        is_held = isinstance(self.root, Holder)
        self.attributes = attributes_of(objects) if is_held else vars(self.root)
        self._paths = {id(component): path for path, component in objects.items()}
        self.ids = frozenset(self._paths)

    def path_of(self, component: object) -> str:
        return self._paths[id(component)]

    def name_of(self, component: object, attribute: str) -> str:
        return joined_path(self.path_of(component), attribute)

    def label(self, name: str) -> str:
        """An attribute as the code of the env or wrapper that leads to it would write it."""
        layers = (p for p, each in self.objects.items() if isinstance(each, gymnasium.Env))
        prefix = max((f"{p}." for p in layers if name.startswith(f"{p}.")), key=len, default="")
        return f"self.{name.removeprefix(prefix)}"

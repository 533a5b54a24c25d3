"""What Gymnasium loads for a `vecconn/...` id: a batch by the id, or one env by a class's name."""

from functools import partial
from typing import Any

from vecconn.factory.make import make_vec
from vecconn.factory.registry import NAMESPACE
from vecconn.factory.target import built_in
from vecconn.vector.single import to_gymnasium


def __getattr__(name: str) -> Any:
    if name.startswith(f"{NAMESPACE}/"):
        return partial(make_vec, name)
    cls = built_in(name)
    if cls is None:
        raise AttributeError(f"vecconn has no compiled version of {name}.")
    make: Any = partial(to_gymnasium, cls, -1)  # `gymnasium.make` adds the time limit.
    make.metadata = cls.metadata
    return make

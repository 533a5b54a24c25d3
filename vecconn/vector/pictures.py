"""Rendered frames side by side, and as an animation."""

import base64
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vecconn.core import archive

# Viewers slow down a GIF whose frames are any shorter.
_SHORTEST_MILLISECONDS = 20


def tile(frames: Sequence[Any], columns: int | None = None, gap: int = 4) -> np.ndarray:
    """The RGB frames that `render` returned, as one grid picture."""
    if not len(frames) or any(np.ndim(frame) != 3 for frame in frames):
        raise ValueError("These are not RGB frames. Make the envs with render_mode='rgb_array'.")
    columns = min(columns or math.ceil(len(frames) ** 0.5), len(frames))
    height, width = (max(frame.shape[axis] for frame in frames) + gap for axis in (0, 1))
    rows = math.ceil(len(frames) / columns)
    grid = np.full((rows * height - gap, columns * width - gap, 3), 200, np.uint8)
    for index, frame in enumerate(frames):
        top, left = index // columns * height, index % columns * width
        grid[top : top + frame.shape[0], left : left + frame.shape[1]] = frame[..., :3]
    return grid


class Animation:
    """RGB frames as a GIF, which a notebook shows inline.

    Attributes:
        gif: The file's bytes.
    """

    def __init__(self, frames: Iterable[np.ndarray], fps: float = 30) -> None:
        from PIL import Image

        images = [
            Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE) for frame in frames
        ]
        if not images:
            raise ValueError("An animation needs at least one frame.")
        file, duration = io.BytesIO(), max(1000 / fps, _SHORTEST_MILLISECONDS)
        images[0].save(
            file, "GIF", save_all=True, append_images=images[1:], duration=duration, loop=0
        )
        self.gif, self._frames = file.getvalue(), len(images)

    def save(self, path: archive.FilePath) -> None:
        """Write the GIF."""
        with archive.replacing(path) as file:
            file.write(self.gif)

    def __repr__(self) -> str:
        return f"Animation({self._frames} frames)"

    def _repr_html_(self) -> str:
        data = base64.b64encode(self.gif).decode()
        return f'<img alt="{self!r}" src="data:image/gif;base64,{data}">'

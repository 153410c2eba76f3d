"""Makes a warning point at the user's line."""

import sys
from types import FrameType


def outside_level() -> int:
    """The caller's `stacklevel` for the nearest frame that is not this package's."""
    level = 1
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    return level

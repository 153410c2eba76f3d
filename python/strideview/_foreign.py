"""Objects that show their memory neither as a buffer nor through DLPack."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def as_array(source: Any) -> NDArray[Any] | None:
    """An array over the memory of a NumPy scalar or an array interface; otherwise None."""
    if isinstance(source, np.generic):
        array = np.asarray(source)
        # It may be a copy, in which a write would be lost.
        array.flags.writeable = False
        return array
    # Pillow packs its pixels anew on each access, so this is the only one.
    interface = getattr(source, "__array_interface__", None)
    return None if interface is None else np.asarray(_Interface(interface, source))


class _Interface:
    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__ = interface
        self.owner = owner

"""Gives memories descriptors on Windows, where the core has only handles."""

import os
import sys
import weakref

if sys.platform == "win32":
    import _winapi
    import msvcrt

    _by_owner: dict[int, int] = {}

    def descriptor(owner: object, handle: int) -> int:
        """A descriptor for the handle's file. It is made once, and closed as `owner` dies."""
        if (key := id(owner)) not in _by_owner:
            process, same = _winapi.GetCurrentProcess(), _winapi.DUPLICATE_SAME_ACCESS
            duplicate = _winapi.DuplicateHandle(process, handle, process, 0, False, same)
            made = msvcrt.open_osfhandle(duplicate, os.O_NOINHERIT)
            if _by_owner.setdefault(key, made) == made:
                weakref.finalize(owner, lambda: os.close(_by_owner.pop(key)))
            else:
                os.close(made)
        return _by_owner[key]

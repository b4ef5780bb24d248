"""Python's garbage collector, held off during the imports.

They make many objects and no garbage, so by default it would search them dozens of times for nothing. But it counts
objects and not bytes, so whatever runs for long or handles large bodies has to `resume` it.
"""

import gc

_USUAL = gc.get_threshold()
_RARELY = 100_000  # New objects between two collections: more than a command's imports make.

_is_held_off = False


def hold_off() -> None:
    global _is_held_off
    _is_held_off = True
    gc.set_threshold(_RARELY)


def resume() -> None:
    """What exists by now is never searched again."""
    global _is_held_off
    if _is_held_off:
        _is_held_off = False
        gc.freeze()
        gc.set_threshold(*_USUAL)

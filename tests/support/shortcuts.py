"""Work and pauses that the product means to be slow, made short. A command from `Shell.spawn` has none of this."""

import functools
import sys

from nacl.pwhash import argon2id

_TICKS, _QUICK_TICK = ("_TICK_SECONDS", "_LOOK_SECONDS"), 0.1


def hash_cheaply():
    """A password's hash names its own cost, so the check of one is cheap too. It still outlasts a request."""
    real = argon2id.str
    argon2id.str = lambda password, opslimit, memlimit: real(password, opslimit, memlimit // 16)
    argon2id.kdf = functools.cache(argon2id.kdf)


@functools.cache
def tick_quickly():
    """For a test that moves the clock, which background work notices only at a tick. Others would only pay."""
    for name, module in sys.modules.copy().items():
        if name.startswith("agentwatch.provisioner."):
            vars(module).update({tick: _QUICK_TICK for tick in _TICKS if tick in vars(module)})

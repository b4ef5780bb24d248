"""Taking figures, and wording them."""

import os
import statistics
import time


def in_turn(rounds, trials, *, pause=0.0):
    """Each trial's results. They take turns, so that a slow spell of the computer falls on all alike.

    A first round is thrown away. The pause lets a cloud disk earn back its allowance of writes.
    """
    os.sync()  # What the set-up wrote must not hold up the first sync that is timed.
    results = {name: [] for name in trials}
    for _ in range(rounds + 1):
        for name, trial in trials.items():
            time.sleep(pause)
            results[name].append(trial())
    return {name: found[1:] for name, found in results.items()}


def medians(rounds, trials, *, pause=0.0):
    return {name: statistics.median(found) for name, found in in_turn(rounds, trials, pause=pause).items()}


def p99(samples):
    return statistics.quantiles(samples, n=100)[-1]


def ms(seconds):
    return f"{seconds * 1000:,.{0 if seconds >= 0.1 else 1 if seconds >= 0.01 else 2}f} ms"


def kb(size):
    return f"{size / 1000:,.1f} kB"


def per_second(rate):
    return f"{rate:,.0f}/s"


def shown(work, value, remark=""):
    return f"{work:<44}{value:>10}  {remark}".rstrip()


def compared(work, ours, beside, theirs, *, unit=ms):
    return shown(work, unit(ours), f"{ours / theirs:.2f} x {beside} ({unit(theirs)})")

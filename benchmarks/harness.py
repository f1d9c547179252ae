"""What every suite shares: a result's shape, and timing side by side.

A suite is a module of this package with a `TITLE`, a `METHOD` paragraph and a generator
`measure(data)` of `Line`s, where `data` is the folder of public data sets or None.
"""

import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass


@dataclass(frozen=True)
class Line:
    """One comparison. `ratio` is None where there is nothing to compare with."""

    work: str
    ours: str
    against: str = ""
    theirs: str = ""
    ratio: float | None = None
    target: float | None = None
    lower_is_better: bool = False

    @property
    def met(self):
        if self.target is None:
            return None
        return self.ratio <= self.target if self.lower_is_better else self.ratio >= self.target


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{float(f'{seconds / size:.3g}'):g} {unit}"
    raise AssertionError


def seconds(work, clock=time.perf_counter):
    start = clock()
    work()
    return clock() - start


def side_by_side(*contenders, repeats=5, clock=time.perf_counter):
    """Each contender's median seconds, taking turns after one untimed call each.

    A contender does its set-up and returns the function to time.
    """
    for contender in contenders:
        contender()()
    turns = [[seconds(contender(), clock) for contender in contenders] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*turns, strict=True)]


def speed(work, ours, against, theirs, target=None):
    """A line for two times in seconds: how many times faster ours is."""
    return Line(work, duration(ours), against, duration(theirs), theirs / ours, target)


def _result_and_peak(work, arguments, options):
    import resource

    result, unit = work(*arguments, **options), 1 if sys.platform == "darwin" else 1024
    each = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return result, unit * max(usage.ru_maxrss for usage in each)


def with_peak_memory(work, *arguments, **options):
    """The result of a call in a process of its own, and the peak bytes of it or of a child."""
    # A process that is spawned or forked from this one would start with this one's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_result_and_peak, work, arguments, options).result()

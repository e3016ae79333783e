"""What every benchmark reports, and how it is timed."""

import time
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path


@dataclass(frozen=True)
class Result:
    """One figure. With a peer, the ratio is the peer's figure over ours."""

    name: str
    ours: float
    unit: str = "s"
    peer: str = ""
    theirs: float | None = None
    # The least ratio that is good enough or, without a peer, the largest figure.
    target: float | None = None

    @property
    def ratio(self):
        return None if self.theirs is None else self.theirs / self.ours

    @property
    def met(self):
        if self.target is None:
            return None
        return bool(self.ours <= self.target if self.ratio is None else self.ratio >= self.target)


def best_of(work, repeats=5, warm_up=True):
    """The shortest wall time of `work()`, in seconds."""
    if warm_up:
        work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_memory_mb(pid="self"):
    """A process's largest resident size so far. Unlike getrusage's, it is not inherited from the parent."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def measure(topic, module):
    results = import_module(module).run()
    return [{"topic": topic, **asdict(r), "ratio": r.ratio, "met": r.met} for r in results]

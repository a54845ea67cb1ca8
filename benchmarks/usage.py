"""The time and the peak memory of one command.

Linux counts a parent's peak memory in that of its child. So the command is started by this file, run as a
small process of its own, and not by the benchmark, which may have grown large.
"""

import json
import resource
import subprocess
import sys
import time
from typing import NamedTuple


class Usage(NamedTuple):
    status: int
    output: str
    seconds: float
    cpu_seconds: float
    peak_mb: float


def usage_of(command, env):
    """Run the command to its end. Its output holds both standard output and standard error."""
    report = subprocess.check_output([sys.executable, "-I", __file__, *command], env=env)
    return Usage(*json.loads(report))


def _run(command):
    before = time.perf_counter()
    child = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    seconds = time.perf_counter() - before
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_mb = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Usage(child.returncode, child.stdout, seconds, used.ru_utime + used.ru_stime, peak_mb)


if __name__ == "__main__":
    print(json.dumps(_run(sys.argv[1:])))

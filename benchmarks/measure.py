"""What the benchmarks share."""

import subprocess

from tests.support import process


def isolated_environment(store, *layers):
    """Without the developer's own keys, endpoints and settings."""
    variables = {**dict.fromkeys(process.ambient_names()), **process.OFFLINE, "LINEAGE_OTEL_STORE": store}
    for layer in layers:
        variables.update(layer)
    return variables


def resident_mb(pid):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1000

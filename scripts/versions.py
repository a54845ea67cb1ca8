"""Run the core tests at both ends of what we support, each in an environment that is kept under build/.

    python -m scripts.versions [lowest | newest] [PYTEST OPTION...]

lowest is Python 3.10 with the lowest versions that pyproject.toml allows for our dependencies and extras;
newest is Python 3.13 with the newest. An environment is made again when pyproject.toml changes.
"""

import os
import subprocess
import sys

from tests.support.process import CHECKOUT
from tests.support.pythons import find_python

PYTHONS = {"lowest": "3.10", "newest": "3.13"}
EXTRAS = ("gateway", "prices", "redis")
NOT_CORE = (
    "tests/capture/frameworks",
    "tests/browser",
    "tests/store/test_fleet.py",
    "tests/runtime/test_processes.py",
    "tests/gateway/test_redirection.py",
    "tests/services",
    "tests/capture/test_clients.py",
    "tests/project/test_dashboard_files.py",
)
"""The core tests are all the others that ``make test`` runs. They need only the ``test`` extra."""
NOT_ON_NEWEST = (
    "tests/correlate/test_generated.py",
    "tests/gateway/test_recordings.py",
    "tests/otel/test_outages.py",
    "tests/otel/test_refusals.py",
    "tests/pipeline/test_repeats.py",
    "tests/store/test_late_writes.py",
    "tests/store/test_restart.py",
    "tests/wire/test_budget.py",
)
"""Slow tests that Python's version hardly affects. ``make test`` runs them with the newest dependencies."""
PROJECT = CHECKOUT / "pyproject.toml"


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], cwd=CHECKOUT, check=True)


def environment(name):
    """The environment's interpreter, or None if this machine lacks that Python."""
    home = CHECKOUT / "build" / f"versions-{name}"
    python, made_from = home / "bin" / "python", home / PROJECT.name
    project = PROJECT.read_bytes()
    if python.exists() and made_from.exists() and made_from.read_bytes() == project:
        return python
    if not (base := find_python(PYTHONS[name])):
        return None
    uv("venv", "--clear", "--python", base, home)
    held = ["--constraint", _floors(python, home / "floors.txt")] if name == "lowest" else []
    uv("pip", "install", "--python", python, "--compile-bytecode", *held, "--editable", ".[test]")
    made_from.write_bytes(project)
    return python


def _floors(python, path):
    """Pin only our own requirements. The SDKs get the newest release that agrees with them."""
    options = ["--resolution=lowest-direct", "--no-deps", *(f"--extra={extra}" for extra in EXTRAS)]
    uv("pip", "compile", "--python", python, *options, "--output-file", path, PROJECT)
    return path


def passes(name, options):
    print(f"Core tests on Python {PYTHONS[name]} with the {name} dependencies", flush=True)
    try:
        python = environment(name)
    except subprocess.CalledProcessError:
        print("The environment could not be made.", file=sys.stderr)
        return False
    if python is None:
        print(f"Python {PYTHONS[name]} is not installed.", file=sys.stderr)
        return not os.environ.get("CI")
    ignored = [f"--ignore={path}" for path in NOT_CORE + (NOT_ON_NEWEST if name == "newest" else ())]
    return subprocess.run([python, "-m", "pytest", *ignored, *options], cwd=CHECKOUT).returncode == 0


def main(arguments):
    names = [word for word in arguments[:1] if word in PYTHONS]
    results = [passes(name, arguments[len(names) :]) for name in names or PYTHONS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""Harbor's own validator. It needs Python 3.12, so it gets an environment of its own, which is kept."""

import glob
import json
import os
import shutil
import subprocess
import sys

from tests.support import process
from tests.support.redis_server import missing

HARBOR = "harbor==0.26.0"
"""Its validator needs only pydantic. Harbor does not promise that, hence the pin."""
PYDANTIC = "pydantic==2.12.5"
HOME = process.CHECKOUT / "build" / HARBOR.replace("==", "-")
VALIDATE = """
import json, sys
from harbor.utils.trajectory_validator import TrajectoryValidator
found = {}
for path in json.load(sys.stdin):
    validator = TrajectoryValidator()
    if not validator.validate(path):
        found[path] = validator.get_errors()
print(json.dumps(found))
"""


def errors(paths):
    """The complaints, by file."""
    done = process.run([_environment(), "-I", "-c", VALIDATE], input=json.dumps([*map(str, paths)]))
    return json.loads(done.stdout)


def _environment():
    python, ready = HOME / "bin" / "python", HOME / f"{PYDANTIC}.ready"
    if not (ready.exists() and python.exists()):
        process.run([_python(), "-m", "venv", "--clear", HOME], timeout=600)
        for what in ([PYDANTIC], ["--no-deps", HARBOR]):
            process.run([python, "-m", "pip", "install", "--quiet", *what], timeout=600)
        ready.touch()
    return python


def _python():
    pyenv = os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv")
    conda = HOME.with_name("python-3.12")
    installed = sorted(glob.glob(f"{pyenv}/versions/3.12*/bin/python"))
    for python in filter(None, [sys.executable, shutil.which("python3.12"), *installed]):
        probe = [python, "-c", "import ensurepip, sys; sys.exit(sys.version_info[:2] != (3, 12))"]
        if subprocess.run(probe, capture_output=True).returncode == 0:
            return python
    micromamba = shutil.which("micromamba") or missing("Python 3.12")
    process.run([micromamba, "create", "-qy", "-p", conda, "-c", "conda-forge", "python=3.12"], timeout=900)
    return conda / "bin" / "python"

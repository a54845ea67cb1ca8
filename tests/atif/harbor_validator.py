"""Harbor's own validator. It needs Python 3.12, so it gets an environment of its own, which is kept."""

import json

from tests.support import process
from tests.support.installing import installing
from tests.support.pythons import find_python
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
    with installing(HOME):
        if not (ready.exists() and python.exists()):
            base = find_python("3.12") or missing("Python 3.12")
            process.run([base, "-m", "venv", "--clear", HOME], timeout=600)
            for what in ([PYDANTIC], ["--no-deps", HARBOR]):
                process.run([python, "-m", "pip", "install", "--quiet", *what], timeout=600)
            ready.touch()
    return python

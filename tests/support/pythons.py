"""Finding another version of Python. It imports nothing but the standard library."""

import glob
import os
import shutil
import subprocess
import sys

from tests.support.process import CHECKOUT, run


def find_python(version):
    """Python ``version``, such as "3.12", from the PATH, pyenv or else conda-forge. None if there is none."""
    pyenv = os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv")
    conda = CHECKOUT / "build" / f"python-{version}"
    own = str(conda / "bin" / "python")
    installed = sorted(glob.glob(f"{pyenv}/versions/{version}.*/bin/python"))
    probe = f"import ensurepip, sys; sys.exit(not sys.version.startswith('{version}.'))"
    for python in filter(None, map(shutil.which, [sys.executable, f"python{version}", *installed, own])):
        if subprocess.run([python, "-c", probe], capture_output=True).returncode == 0:
            return python
    if not (micromamba := shutil.which("micromamba")):
        return None
    run([micromamba, "create", "-qy", "-p", conda, "-c", "conda-forge", f"python={version}"], timeout=900)
    return own

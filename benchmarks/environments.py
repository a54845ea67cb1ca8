"""An environment for each peer, kept under build/. Delete its folder to get the peer's latest release."""

import subprocess
import sys
from pathlib import Path

from tests.support.process import CHECKOUT

FOLDER = CHECKOUT / "build" / "peers"
UV = Path(sys.executable).with_name("uv")


def python_with(name, requirements):
    """An interpreter of our own version that has these requirements."""
    folder = FOLDER / name
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    wanted = "\n".join([sys.version, *requirements])
    if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
        print(f"Installing {name} into {folder}", file=sys.stderr)
        subprocess.run([UV, "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True)
        if subprocess.run([UV, "pip", "install", "--quiet", "--python", python, *requirements]).returncode:
            # uv does not read pip's settings.
            pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", *requirements]
            if subprocess.run(pip).returncode:
                raise SystemExit(f"could not install {name}")
        stamp.write_text(wanted)
    return python


def installed(python, package):
    """The package's name and version, as that interpreter has it."""
    code = "import importlib.metadata as m, sys; print(m.version(sys.argv[1]))"
    return f"{package} {subprocess.check_output([python, '-c', code, package], text=True).strip()}"

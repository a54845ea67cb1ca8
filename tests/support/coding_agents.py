"""Real coding agents, each run with a HOME of its own, a clean environment and a loopback upstream."""

import functools
import os
import shutil

from tests.support import process
from tests.support.installing import installing
from tests.support.redis_server import missing

FOLDER = process.CHECKOUT / "build" / "coding-agents"
NODE = "nodejs=24"


@functools.cache
def node_folder():
    """The folder of a Node that is new enough for all of them."""
    home = FOLDER / "node"
    with installing(home):
        if not (home / "bin" / "node").exists():
            micromamba = shutil.which("micromamba") or missing("micromamba")
            process.run([micromamba, "create", "-y", "-p", home, "-c", "conda-forge", NODE], timeout=600)
    return home / "bin"


@functools.cache
def install(package, version):
    """Install a pinned release from npm, once, and return the folder that has its commands."""
    home = FOLDER / f"{package.replace('/', '-').lstrip('@')}-{version}"
    with installing(home):
        if not (home / "installed").exists():
            home.mkdir(exist_ok=True)
            path = {"PATH": f"{node_folder()}{os.pathsep}{os.environ['PATH']}"}
            command = [node_folder() / "npm", "install", "--no-audit", "--no-fund", "--prefix", home]
            process.run([*command, f"{package}@{version}"], env=path, timeout=900)
            (home / "installed").touch()
    return home / "node_modules" / ".bin"


def clean_environment(home, commands, **variables):
    """Variables for ``process.run``: of ours only the store, and ``home`` for all that the agent keeps."""
    return {
        **dict.fromkeys(os.environ),
        "PATH": os.pathsep.join(map(str, (commands, node_folder(), "/usr/bin", "/bin"))),
        "HOME": home,
        "LANG": "C.UTF-8",
        "LINEAGE_OTEL_STORE": os.environ["LINEAGE_OTEL_STORE"],
        "NO_PROXY": process.OFFLINE["NO_PROXY"],
        "DO_NOT_TRACK": "1",
        **variables,
    }


def check_nothing_is_added(logs):
    """The gateway's store has all that is in these logs."""
    before = process.cli("list", "--json").stdout
    assert "that the store has from the gateway" in process.cli("import", logs).stdout
    assert process.cli("list", "--json").stdout == before


def story(document):
    """What must agree between two recordings of one session, from its ``show --json``.

    Requests with a purpose are left out, as a log does not have them all.
    """
    calls = {call["span_id"]: call for call in document["tool_calls"] if call["span_id"]}
    own = [step for step in document["model_calls"] if step["purpose"] is None]
    issued = {step["span_id"]: (step["issued"], step["text"]) for step in own}
    runs = [
        {
            "prompt": run["prompt"],
            "answer": run["answer"],
            "under": calls[run["spawned_by"]]["id"] if run["spawned_by"] else None,
            "steps": [
                {
                    "answers": sorted(answer["id"] for answer in step["answers"] if answer["key"]),
                    "reports": [issued.get(span) for span in step["reports"]],
                    "calls": [
                        (call["id"], call["name"], call["status"])
                        for call in document["tool_calls"]
                        if call["issued_by"] == step["span_id"]
                    ],
                }
                for step in own
                if step["run_id"] == run["span_id"]
            ],
        }
        for run in document["runs"]
    ]
    return sorted((run for run in runs if run["steps"]), key=lambda run: run["under"] or "")

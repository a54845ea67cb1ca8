"""The Compose file, as Compose itself reads it. No container is started."""

import json
import re
from pathlib import Path

import pytest

from scripts import services
from tests.services.helpers import installed
from tests.support import process

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def stack():
    command = [
        installed("docker-compose"),
        "-f",
        services.CONFIGS / "compose.yaml",
        "config",
        "--format=json",
    ]
    done = process.run(command)
    assert done.stderr == ""
    return json.loads(done.stdout)["services"]


def test_images_are_pinned_to_the_releases_under_test(stack):
    assert all(re.search(r":\D*\d+\.\d+\.\d+$", service["image"]) for service in stack.values())
    assert stack["collector"]["image"].endswith(f":{services.COLLECTOR}")
    assert stack["phoenix"]["image"].endswith(f"-{services.PHOENIX}")


def test_every_port_is_on_loopback(stack):
    assert {port.get("host_ip") for service in stack.values() for port in service["ports"]} == {"127.0.0.1"}


def test_mounted_files_exist_and_grafana_finds_its_dashboards(stack):
    mounts = [mount for service in stack.values() for mount in service["volumes"] if mount["type"] == "bind"]
    assert [mount["source"] for mount in mounts if not Path(mount["source"]).exists()] == []
    (provider,) = (services.CHECKOUT / "dashboards/provisioning/dashboards").iterdir()
    folder = re.search(r"path: (\S+)", provider.read_text())[1]
    assert [Path(mount["source"]).name for mount in mounts if mount["target"] == folder] == ["grafana"]

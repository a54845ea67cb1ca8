"""``scripts/services.py`` as people run it, and with it the local configuration's way to Prometheus."""

import re
import sys
import urllib.error

import pytest

from scripts import services
from tests.services import support_agent
from tests.services.helpers import eventually, get_json, installed
from tests.support import process

SCRIPT = [sys.executable, services.__file__]


@pytest.mark.services
def test_start_prints_addresses_that_work_until_it_is_stopped():
    installed("collector")
    installed("prometheus")
    script = process.start([*SCRIPT, "start", "prometheus"])
    try:
        otlp = re.search(r"OTEL_EXPORTER_OTLP_ENDPOINT=(\S+)", script.stdout.readline())[1]
        url = f"{script.stdout.readline().split()[1]}/api/v1/query"
        support_agent.run(
            {"OTEL_EXPORTER_OTLP_ENDPOINT": otlp, "OTEL_SERVICE_NAME": "shop"}, "ticket", "plain"
        )
        query = 'sum(gen_ai_client_token_usage_sum{job="shop"})'
        eventually(
            lambda: [row["value"][1] for row in get_json(url, query=query)["data"]["result"]] == ["240"]
        )
    finally:
        script.terminate()
        process.finish(script)
    with pytest.raises(urllib.error.URLError):
        get_json(url, query=query)


def test_a_missing_program_is_named(tmp_path):
    env = {"LINEAGE_SERVICES_CACHE": tmp_path, "PATH": tmp_path}
    done = process.run([*SCRIPT, "install", "collector"], env=env, status=1)
    assert done.stderr == "go is not installed: install the system's package\n"

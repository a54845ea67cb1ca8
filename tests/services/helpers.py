"""Asking real services, which answer a little after they are told."""

import json
import os
import time
import urllib.parse
import urllib.request

import pytest

from scripts import services


def installed(name):
    """The program's path. A missing one fails in CI, and skips elsewhere."""
    try:
        return services.program(name)
    except services.Missing as error:
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


def get_json(url, body=None, **query):
    """GET, or POST if there is a body."""
    request = urllib.request.Request(
        f"{url}?{urllib.parse.urlencode(query)}" if query else url,
        None if body is None else json.dumps(body).encode(),
        {"content-type": "application/json"},
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
        return json.load(response)


def eventually(ask, timeout=90):
    """The first true value that ``ask`` returns."""
    deadline = time.monotonic() + timeout
    while not (answer := ask()):
        assert time.monotonic() < deadline, f"nothing came in {timeout} s"
        time.sleep(0.2)
    return answer

"""Real services on loopback, each started once for the session. ``scripts/services.py`` installs them.

A service has ``url`` (its page or API), ``otlp`` and ``otlp_grpc`` (where to send), ``folder`` and ``log``.
"""

import pytest

from scripts import services
from tests.services.helpers import installed


def _running(tmp_path_factory, name, make, *needs):
    installed(name)
    with make(tmp_path_factory.mktemp(name), *needs) as service:
        yield service


@pytest.fixture(scope="session")
def collector(tmp_path_factory):
    """The local configuration with no viewer behind it: traces go to the file, metrics to ``prometheus``."""
    yield from _running(tmp_path_factory, "collector", services.local_collector)


@pytest.fixture(scope="session")
def prometheus(tmp_path_factory, collector):
    """It scrapes ``collector`` and evaluates ``dashboards/alerts.yml`` each second."""
    yield from _running(tmp_path_factory, "prometheus", services.prometheus, collector)


@pytest.fixture(scope="session")
def jaeger(tmp_path_factory):
    yield from _running(tmp_path_factory, "jaeger", services.jaeger)


@pytest.fixture(scope="session")
def phoenix(tmp_path_factory):
    yield from _running(tmp_path_factory, "phoenix", services.phoenix)


@pytest.fixture(scope="session")
def viewers_collector(tmp_path_factory, jaeger, phoenix):
    """The local configuration, whole."""
    yield from _running(tmp_path_factory, "collector", services.local_collector, jaeger, phoenix)

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.older_runtime import installed_in

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("tests.helpers", "tests.rules.look_alikes")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SLOW_FOLDERS = [Path(__file__).parent / name for name in ("browser", "real")]


def pytest_itemcollected(item):
    if any(item.path.is_relative_to(folder) for folder in SLOW_FOLDERS):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def private_autosaves(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path_factory.mktemp("jupyter")))


@pytest.fixture(scope="session")
def older_runtime(tmp_path_factory):
    runtime = installed_in(tmp_path_factory.mktemp("older-runtime"))
    yield runtime
    runtime.close()

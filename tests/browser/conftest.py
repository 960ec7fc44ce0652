import pytest

from tests.browser import jupyter


@pytest.fixture(scope="module")
def chromium():
    with jupyter.browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def lab(chromium, tmp_path_factory):
    with jupyter.lab(tmp_path_factory.mktemp("lab"), chromium) as server:
        yield server


@pytest.fixture
def notebook(lab):
    """Opens notebooks. Afterwards, none may have logged an error or asked another machine for anything."""
    tabs = []

    def open_(*cells, **options):
        tabs.append(lab.open(*cells, **options))
        return tabs[-1]

    yield open_
    problems = [problem for tab in tabs for problem in tab.problems]
    for tab in tabs:
        tab.page.evaluate("() => jupyterapp.serviceManager.sessions.shutdownAll()")
        tab.close()
    assert problems == []

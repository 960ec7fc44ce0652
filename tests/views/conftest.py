import pytest

from explorer.views.widget import challenges


@pytest.fixture(autouse=True)
def _short_challenges(monkeypatch):
    monkeypatch.setattr(challenges, "SECONDS", 0.01)
    monkeypatch.setattr(challenges, "CONDITION_SECONDS", 0.01)

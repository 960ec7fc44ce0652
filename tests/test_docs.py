import re
from pathlib import Path

import pytest

from docs import make_rules

ROOT = Path(__file__).parents[1]


def test_the_page_of_rules_is_up_to_date():
    assert (ROOT / "docs/rules.md").read_text("utf-8") == make_rules.page(), "Run `make docs`."


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []

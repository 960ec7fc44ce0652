from html.parser import HTMLParser
from xml.etree import ElementTree

import onnx
import pytest

from explorer import Session
from explorer.cli.launch import cell_source
from explorer.views.diagrams.diagram import Box, Diagram, Look, clean, side_by_side
from tests.helpers import cli
from tests.hostile import NAMES, hostile_model


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links |= {
            value[:5] for name, value in attributes if name in ("src", "href", "xlink:href", "onerror")
        }

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("name", NAMES[:-1], ids=range(len(NAMES) - 1))
def test_in_a_diagram(name):
    diagram = Diagram(name, [Box(name, Look.NEIGHBOUR, [name])], [(0, 0, name)])
    texts = [
        text.text.strip()
        for text in ElementTree.fromstring(side_by_side([diagram], name)).iterfind(".//{*}text")
    ]
    assert texts[2:] == [clean(name, 44)] * 3


def test_in_cards():
    session = Session(hostile_model())
    for item in (*session.matches(), *session.blocked(), session.why_not()):
        page = Page(item._repr_html_())
        assert "script" not in page.tags and page.links == {"data:"}


def test_in_a_report_which_needs_no_other_file(tmp_path):
    onnx.save(hostile_model(), source := tmp_path / "in.onnx")
    session = Session(source, opset="auto")
    session.reject(session.matches("hardswish")[0])
    session.accept_all()
    session.save_recipe(recipe := tmp_path / "recipe.json")
    assert cli("report", source, "-o", out := tmp_path / "report.html", "--recipe", recipe).exit_code == 0
    page = Page(out.read_text("utf-8"))
    assert "svg" in page.tags and not page.tags & {"script", "link", "iframe"} and page.links <= {"data:"}
    text = " ".join(page.text.split())
    for expected in (
        "12 accepted, 1 rejected",
        "opset 17 → 21",
        "Fuse HardSwish: 1 site rejected",
        "HardSwish02+2",
        "<img src=x",
    ):
        assert expected in text
    assert text.count("Agrees") == 1 + text.count("Drawn at")


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_in_the_launchers_cell(name):
    calls = []
    exec(cell_source(name, rules=[name]).split("\n", 1)[1], {"explore": lambda *a, **k: calls.append((a, k))})
    assert calls == [((name,), {"rules": [name]})]

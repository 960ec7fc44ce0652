"""docs/architecture.md names files and shows code, and both have to be true."""

import re
from pathlib import Path

from explorer import Rule, Session, Tensor, op
from explorer.matching.authoring import holes
from tests.helpers import NORM, model

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")


def test_every_file_that_it_names_exists():
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", PAGE)
    folders = [ROOT, ROOT / "explorer", ROOT / "explorer/views"]
    assert len(paths) > 30
    assert [path for path in paths if not any((folder / path).exists() for folder in folders)] == []


def test_its_kind_of_hole_matches_explains_and_has_an_example():
    namespace = dict(vars(holes))
    exec(re.search(r"```python\n(class Floats.*?)```", PAGE, re.DOTALL)[1], namespace)

    class Shift(Rule):
        x, offsets = Tensor(), namespace["Floats"]()
        pattern = op.Relu(x - offsets)

        def replacement(self):
            return op.Relu(self.x + [-offset for offset in self.offsets])

    (match,) = Session(model("d = Sub(x, bias) y = Relu(d)", constants=NORM), [Shift]).matches()
    assert match.compare().verdict == "agrees"
    misses = Session(model("d = Sub(x, two) y = Relu(d)"), [Shift]).why_not(Shift, at="d")
    assert str(misses[0].differences[0]).endswith("the rule needs a constant list of floats.")
    assert len(Session(Shift.example(), [Shift]).matches()) == 1

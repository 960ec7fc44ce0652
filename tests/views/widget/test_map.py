"""The Overview's map, its times, and the repeats beside it."""

import re
from types import SimpleNamespace

import pytest

from explorer import explore
from explorer.demo import demo_model
from explorer.profiling.sections import Section
from explorer.profiling.stopwatch import Times
from explorer.views.diagrams.model_map import Mark, ModelMap, Tile
from explorer.views.diagrams.pictures import of_repeat
from tests.profiling.test_profile import MISH, layers
from tests.profiling.test_sections import chain, sections_of
from tests.views.widget.user import User


def overview(model, *arguments, **options):
    user = User(explore(model, *arguments, **options))
    user.press("Overview")
    return user


def tour(monkeypatch):
    """Presses every action of the map, and returns the user."""
    monkeypatch.setattr("explorer.views.widget.tabs.overview._FIRST_REPEATS", 1)
    monkeypatch.setattr("explorer.views.widget.timekeeper._MOST_BYTES_UNASKED", -1)
    user = overview(demo_model(), ["hardswish"])
    assert "a run" not in user.wait()
    user.press("Time this large model")
    assert re.search(r"s a run ↻ \S+% of it in nodes that can be rewritten", user.wait())
    user.press("Width by nodes")
    assert "Whole model › block2" in user.press("block2")
    assert "/block2/act/Div" in user.press("review.show") and "match" in user.text("intro")
    user.press("Overview")
    assert "In running order" in user.press("Whole model")
    assert "repeat" in user.press("Show").split("Family")[0]
    user.press("More repeats")
    user.press("measure")
    assert re.search("within noise|faster|slower", user.wait())
    assert re.search(r"fits at [23] sites", user.press("Make a rule"))
    return user


def test_a_repeat_is_one_click_from_a_rule_that_fits_all_its_sites():
    user = overview(layers(MISH, 5))
    assert "Repeats that no rule covers Softplus Tanh Mul Max 5 sites" in user.text()
    assert "fits at 5 sites" in user.press("Make a rule")


def test_the_map_follows_a_decision_and_a_rejection_keeps_the_times():
    user = overview(demo_model(), ["hardswish"])
    time = re.search(r"\S+ \S+ a run", user.wait())[0]
    user.press("Start reviewing")
    user.press("Reject")
    assert time in user.press("Overview")
    user.press("Accept everything")
    assert not [each for each in user.controls() if each.act == "review.show"]
    assert "a run" in user.wait()


def test_looking_ahead_and_measuring_change_nothing():
    user = overview(demo_model(), target=24)
    user.press("measure what that buys")
    assert "With everything accepted:" in user.wait()
    assert not user.view.session.decisions


def test_times_can_be_taken_again():
    user = overview(layers(MISH))
    user.wait()
    with user.view._driver.screen.review.lock:
        assert "Timing it in ONNX Runtime" in user.press("Time it again")
    assert "a run" in user.wait()


def test_a_family_keeps_its_colour_when_another_is_done_with():
    def colours():
        return dict(re.findall(r'data-colour="(\d)"></i>\s*(\w+)', user.view._areas["stage"]))

    user = overview(demo_model(), ["hardswish", "layernorm", "zero_bias"])
    before = {family: colour for colour, family in colours().items()}
    user.view.session.accept_all("hardswish")
    assert len(before) == 3 and {family: colour for colour, family in colours().items()} == before
    user.wait()


def test_beside_a_proposal_alone_nothing_is_said_to_lack_a_rule():
    user = overview(layers(MISH), proposal=layers(MISH.replace("Max", "Min")))
    user.wait()
    assert "Repeats" not in user.press("Overview")


def test_a_long_repeat_is_drawn_whole_in_lines_that_fit_its_card():
    ops = ["GlobalAveragePool", "Softplus", "HardSigmoid", "Relu", "Reciprocal", "Sin", "Cos", "Softsign"]
    lines = of_repeat(sections_of(chain(ops)).nodes)
    assert [box.title for line in lines for box in line.boxes] == ops
    assert all(int(re.match(r'<svg width="(\d+)', line.drawn("across"))[1]) < 340 for line in lines)


@pytest.mark.parametrize(
    ("name", "width", "label"),
    [("block B", 0.1, "block B"), ("block B", 0.02, "B"), ("layer.10", 0.02, "10"), ("attention", 0.02, "")],
)
def test_a_narrow_section_keeps_what_tells_it_from_the_others(name, width, label):
    assert Tile(Section(name, range(1)), width).label == label


def test_what_the_targets_runtime_refuses_is_not_coloured_as_a_later_match():
    user = overview(demo_model(), ["groupnorm", "hardswish"], target="onnxruntime")
    assert "no CPU kernel for GroupNormalization" in user.wait()
    assert "Fuse GroupNorm, once" not in user.press("Width by nodes") + user.view._areas["stage"]


def test_a_runtime_that_times_no_node_gives_no_shares(monkeypatch):
    sandbox = SimpleNamespace(run=lambda work, seconds: Times(0.5, {}, {}, {}))
    monkeypatch.setattr("explorer.review.profile.SANDBOX", sandbox)
    user = overview(demo_model(), ["hardswish"])
    text, profile = user.wait(), user.view.session.profile()
    assert "500 ms a run" in text and "Commonest operators" in text and " 0%" not in text
    assert (
        profile.notes == ["ONNX Runtime gives no times for this model's nodes."] and profile.notes[0] in text
    )
    assert {cost.seconds for cost in [*profile.operators, *profile.rules, *profile.repeats]} == {None}


def test_a_name_stays_text():
    user = overview(chain(["Relu"] * 4, lambda i: f"/<b onclick='x'>{i // 2}/Relu_{i}"))
    assert "<b onclick" not in user.view._areas["stage"]
    assert "<b onclick='x'>1" in user.text()


@pytest.mark.parametrize("size", [5, 3000])
def test_the_tiles_are_few_cover_every_node_and_show_a_grave_mark_that_takes_no_room(size):
    sections = sections_of(chain(["Relu"] * size, lambda i: f"/layer{i // 2}/Relu_{i}"))
    marks = {i: Mark("a", str(i)) for i in range(0, size, 2)} | {3: Mark("b", "", is_grave=True)}
    tiles = ModelMap(sections, sections.whole, [float(i != 3) for i in range(size)], marks).nodes
    assert [position for tile in tiles for position in tile.section.span] == list(range(size))
    assert sum(tile.width for tile in tiles) == pytest.approx(1)
    assert len(tiles) < 700
    assert 3 in [tile.marked for tile in tiles]


def test_zooming_reaches_the_smallest_section_of_a_large_model():
    sections = sections_of(chain(["Relu"] * 3000, lambda i: f"/model/layer{i // 2}/Relu_{i}"))
    shown = sections.whole
    while shown.name != "layer700":
        row = ModelMap(sections, shown, [1.0] * 3000, {}).rows[0]
        shown = next(tile.section for tile in row if 1400 in tile.section.span)
    assert shown == Section("layer700", range(1400, 1402), 2)

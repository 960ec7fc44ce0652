"""The Overview's map, as a person uses it."""

from playwright.sync_api import expect

from tests.browser.test_review import DEMO


def test_the_map_gets_times_zooms_and_opens_a_match(notebook):
    tab = notebook(DEMO)
    tab.click("Overview")
    expect(tab.area("intro")).to_contain_text("a run", timeout=60_000)
    tab.click("Width by nodes")
    width = tab.rx.locator(".rx-map").bounding_box()["width"]
    for row in tab.rx.locator(".rx-map > div").all():
        assert abs(sum(tile.bounding_box()["width"] for tile in row.locator("button").all()) - width) < 3
    tab.rx.locator(".rx-sections button", has_text="block2").first.click()
    expect(tab.rx.locator(".rx-map figcaption")).to_contain_text("Whole model › block2")
    tab.rx.locator('.rx-nodes [title^="Fuse HardSwish"]').first.click()
    expect(tab.area("intro")).to_contain_text("/block2/act/Div")

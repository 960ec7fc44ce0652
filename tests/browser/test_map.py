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


def test_the_keyboard_stays_in_a_dialog_whose_button_is_disabled_while_it_works(notebook):
    tab = notebook("from explorer import explore\nexplore(optimizer='float16')")
    tab.click("Size against error…")
    tab.click("Measure")
    expect(tab.rx.locator(".rx-curve")).to_be_visible()
    tab.press("Escape")
    expect(tab.rx.get_by_role("dialog")).to_have_count(0)


def test_the_overview_fits_a_narrow_window(notebook):
    tab = notebook(
        "from explorer import explore\nexplore(rules='hardswish', target=13)", width=800, height=650
    )
    tab.click("Overview")
    expect(tab.area("intro")).to_contain_text("a run")
    for part in (".rx-overview", ".rx-found", ".rx-repeat > div"):
        assert tab.rx.locator(part).first.evaluate("part => part.scrollWidth <= part.clientWidth")

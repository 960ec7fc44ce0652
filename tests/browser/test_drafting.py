"""From a node to a rule at work, by pointing."""

from playwright.sync_api import expect


def test_search_pick_name_copy_and_paste(notebook):
    tab = notebook("from explorer import explore\nview = explore()\nview", "", width=1366, height=900)
    tab.click("Rules")
    tab.click("New rule…")
    tab.fill("Find nodes", "clip")
    tab.click("Clip /block3/act/Clip")
    tab.click("Add Add")
    tab.rx.get_by_role("button", name="Add Mul").dblclick()
    expect(tab.rx.locator(".node.plain")).to_have_count(3)
    tab.rx.get_by_role("button", name="Add Div").press("Enter")
    expect(tab.rx.locator(".node.plain")).to_have_count(4)
    tab.click("Leave out Div")
    tab.fill("Name of the rule", "Gate")
    expect(tab.area("intro")).to_contain_text("Gate fits at 1 site")
    tab.click("Copy the rule")
    expect(tab.area("banner")).to_contain_text("view.session.add_rules(Gate)")

    tab.page.locator(".jp-CodeCell .cm-content").nth(1).click()
    tab.page.keyboard.press("ControlOrMeta+v")
    tab.page.keyboard.insert_text("\nview.session.add_rules(Gate)\nprint(view.session.matches('gate'))")
    tab.run(1)
    output = tab.page.locator(".jp-CodeCell").nth(1).locator(".jp-OutputArea")
    expect(output).to_contain_text("gate at /block3/act/Mul (Add, Clip, Mul): ready")

"""From a wrong rule to its counterexample, and on to a test."""

from playwright.sync_api import expect

CELL = """
from explorer import *

class FoldRowScale(Rule):
    x, w, s = Tensor(example=(2, 4)), Const(example=(4, 4)), Const(example=(4,))
    pattern = (x @ w) * s

    @require("w is a matrix")
    def is_matrix(self):
        return self.w.rank == 2

    @require("s does not enlarge w")
    def fits(self):
        return self.s.shape.fits_in(self.w.shape)

    def replacement(self):
        return self.x @ computed(lambda w, s: w * s, self.w, self.s)

view = explore(rules=["all", FoldRowScale])
view
"""


def test_challenge_and_copy_as_a_test(notebook):
    tab = notebook(CELL, "", width=1366, height=650)
    tab.click("Rules")
    tab.click("Challenge")
    expect(tab.area("intro")).to_contain_text("It is right when", timeout=120_000)
    expect(tab.rx.locator(".rx-canvas .node.added")).to_have_count(1)
    tab.click("Copy as a test")
    tab.page.locator(".jp-CodeCell .cm-content").nth(1).click()
    tab.page.keyboard.press("ControlOrMeta+v")
    tab.page.keyboard.insert_text("\ntest_the_counterexample_is_mended()")
    tab.run(1)
    output = tab.page.locator(".jp-CodeCell").nth(1).locator(".jp-OutputArea")
    expect(output).to_contain_text("fold_row_scale fails after 1 site", timeout=120_000)

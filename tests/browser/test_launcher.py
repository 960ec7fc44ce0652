import signal

import onnx
from playwright.sync_api import expect

from explorer.demo import demo_model
from tests.browser.jupyter import Tab
from tests.launcher import address_of, isolated, launched


def test_the_command_opens_the_explorer_and_stops_on_ctrl_c(chromium, tmp_path):
    work, name = tmp_path / "work", 'it\'s a "model".onnx'
    work.mkdir()
    onnx.save(demo_model(), work / name)
    with launched(work, isolated(tmp_path), name) as launcher:
        tab = Tab(chromium)
        tab.page.goto(address_of(launcher))
        expect(tab.region("header")).to_contain_text(name)
        tab.click("Accept")
        tab.page.reload()
        expect(tab.region("header")).to_contain_text("1 accepted")
        assert tab.problems == []
        tab.close()
        launcher.send_signal(signal.SIGINT)
        assert (launcher.wait(60), launcher.stderr.read()) == (0, "")
    assert [file.name for file in work.iterdir()] == [name]

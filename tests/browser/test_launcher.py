import signal
import subprocess
import sys

import onnx
from playwright.sync_api import expect

from explorer.demo import demo_model
from tests.browser.jupyter import Tab, isolated


def test_the_command_opens_the_explorer_and_stops_on_ctrl_c(chromium, tmp_path):
    (work := tmp_path / "work").mkdir()
    onnx.save(demo_model(), work / (name := 'it\'s a "model".onnx'))
    environment = isolated(tmp_path)
    command = [sys.executable, "-m", "explorer", name, "--no-browser", "--port", "0"]
    with subprocess.Popen(
        command, cwd=work, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as launcher:
        try:
            address = next(line.split()[-1] for line in launcher.stdout if "http" in line)
            tab = Tab(chromium)
            tab.page.goto(address)
            expect(tab.region("header")).to_contain_text(name)
            tab.click("Accept")
            tab.page.reload()
            expect(tab.region("header")).to_contain_text("1 accepted")
            assert tab.problems == []
            tab.close()
        finally:
            launcher.send_signal(signal.SIGINT)
            try:
                status = launcher.wait(60)
            finally:
                launcher.terminate()
        assert (status, launcher.stderr.read()) == (0, "")
    assert [file.name for file in work.iterdir()] == [name]
    runtime = tmp_path / "jupyter_runtime_dir"
    assert not [*runtime.glob("jpserver-*"), *runtime.glob("kernel-*")]

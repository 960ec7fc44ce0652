"""Taking a model to an operator list, from choosing the file to the export; and Expand."""

import numpy as np
import onnx
from playwright.sync_api import expect

from tests.helpers import assert_same_outputs, noise, ops
from tests.small_transformer import small_transformer


def test_a_transformer_goes_to_an_operator_list(notebook, lab):
    onnx.save(original := small_transformer(), lab.root / "block.onnx")
    (lab.root / "npu.toml").write_text('opset = 13\nwithout = ["Pow", "Sofmax"]')
    tab = notebook("from explorer import explore\nexplore('block.onnx')")
    tab.rx.get_by_label("Target", exact=True).select_option(label="an operator list…")
    tab.click("Use npu.toml")
    expect(tab.area("banner")).to_contain_text("did you mean 'Softmax'?")
    (lab.root / "npu.toml").write_text('opset = 13\nwithout = ["Pow", "Softmax"]')
    tab.click("Use npu.toml")
    expect(tab.rx.get_by_label("Target", exact=True)).to_have_value("npu.toml")
    expect(box := tab.rx.locator(".rx-target")).to_contain_text("Each has a way out.")

    tab.click("Spell out Softmax ›")
    expect(tab.area("evidence")).to_contain_text("Agrees")
    tab.click("Export…")
    tab.click("See which")
    tab.click("Accept everything, of every rule")
    expect(box).to_contain_text("Nothing is in the way of npu.toml.")
    tab.click("Export…")
    tab.click("Save the model")
    expect(tab.area("banner")).to_contain_text("Wrote")

    result = onnx.load(lab.root / "block.rewritten.onnx")
    assert result.opset_import[0].version == 13 and not {"Pow", "Softmax"} & set(ops(result))
    feed = {"x0": noise(2, 3, 8), "angle": noise(2, 3, 2), "keep": np.ones((2, 1, 3, 3), bool)}
    assert_same_outputs(original, result, feed, 1e-4)


def test_a_node_that_is_clicked_in_netron_can_be_expanded(notebook, lab):
    text = (
        '<ir_version: 10, opset_import: ["" : 20]> g (float[4] x) => (float[4] y) { a = Cos(x) y = Gelu(a) }'
    )
    tab = notebook(f"from explorer import explore\nexplore({text!r})")
    tab.click("Model")
    tab.rx.frame_locator("iframe").locator(".graph-node", has_text="Gelu").click()
    tab.click("Expand Gelu")
    expect(tab.area("stage")).to_contain_text("Erf")
    tab.press("x")
    expect(tab.rx.locator("iframe[data-loaded]")).to_be_visible()

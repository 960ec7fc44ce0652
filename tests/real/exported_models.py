"""Models that PyTorch has to export, with seeded random weights. `make real-models` runs these."""

import pytest
import torch
import torchvision
from diffusers import UNet2DModel
from torch import nn

from explorer import Session
from tests.real.checks import check, check_on_older_runtime
from tests.real.models import CACHE


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.unet = UNet2DModel(
            block_out_channels=(32, 64),
            layers_per_block=1,
            norm_num_groups=8,
            down_block_types=("DownBlock2D", "AttnDownBlock2D"),
            up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        )

    def forward(self, x):
        return self.unet(x, 10).sample


def zero_biased():
    convolutions = [
        nn.Conv2d(3, 8, 3),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3),
        nn.ReLU(),
        nn.ConvTranspose2d(8, 4, 2, 2),
    ]
    return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(256, 16), nn.ReLU(), nn.Linear(16, 16))


class HandWrittenNorms(nn.Module):
    """ConvNeXt's channels-first LayerNorm, then an RMSNorm."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(3))

    def forward(self, x):
        mean = x.mean(1, keepdim=True)
        x = self.weight[:, None, None] * (
            (x - mean) / torch.sqrt((x - mean).pow(2).mean(1, keepdim=True) + 1e-6)
        )
        x = x.transpose(1, 3)
        return x / torch.sqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


def export(make, size, opset, path):
    torch.manual_seed(0)
    module, example = make().eval(), torch.randn(1, 3, size, size)
    with torch.no_grad():  # The exporter merges equal weights, and fresh ones are all ones or all zeros.
        for vector in (parameter for parameter in module.parameters() if parameter.ndim == 1):
            vector.zero_() if make is zero_biased else vector.uniform_(
                *(0.5, 1.5) if vector.any() else (-0.2, 0.2)
            )
    names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(module, (example,), path, opset_version=opset, dynamo=False, **names)
    return {"x": example.numpy()}


@pytest.mark.parametrize(
    ("make", "size", "opset", "sites"),
    [
        (torchvision.models.mobilenet_v3_small, 96, 13, {"hardswish_from_hardsigmoid": 19}),
        (Denoiser, 16, 17, {"groupnorm": 21, "fill_scale": 1}),
        (zero_biased, 8, 13, {"zero_bias_conv": 2, "zero_bias_conv_transpose": 1, "zero_bias_gemm": 2}),
    ],
)
def test_every_site_is_fused_and_the_outputs_stay(tmp_path, older_runtime, make, size, opset, sites):
    source = CACHE / "exported" / f"{make.__name__}.onnx"  # The benchmark uses it too.
    source.parent.mkdir(parents=True, exist_ok=True)
    inputs = export(make, size, opset, source)
    check(source, tmp_path / "out.onnx", sites, inputs)
    check_on_older_runtime(older_runtime, source, tmp_path, inputs)
    if make is Denoiser:
        session = Session(source, ["groupnorm_silu", "groupnorm_ort"])
        assert session.accept_all() == 17
        assert {decision.match.rule for decision in session.decisions} == {"groupnorm_silu"}
        assert session.compare(inputs).verdict == "agrees"


def test_hand_written_norms_explain_themselves(tmp_path):
    export(HandWrittenNorms, 8, 17, source := tmp_path / "in.onnx")
    answers = [[d.summary for d in miss.differences] for miss in Session(source).why_not("rule:layernorm")]
    assert answers == [["no Sub", "no ReduceMean"], ["needs: the reduced axes are the last ones"]]

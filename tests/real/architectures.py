"""Small models of real architectures from `transformers`, with seeded random weights.

    python -m tests.real.architectures FOLDER [NAME...]

A name that ends in `_dynamo` is written by PyTorch's newer exporter, any other by the TorchScript one.
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import torch
import transformers

VOCABULARY = 99
TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
DECODER = TEXT | {"use_cache": False, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
GROUPED = DECODER | {"num_key_value_heads": 2}
GPT = {"vocab_size": VOCABULARY, "n_embd": 64, "n_head": 4, "use_cache": False}
GPT |= {"bos_token_id": 0, "eos_token_id": 0}
T5 = {"vocab_size": VOCABULARY, "d_model": 64, "d_kv": 16, "d_ff": 96, "num_layers": 2, "num_heads": 4}
IMAGE = {
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "image_size": 28,
    "patch_size": 7,
}
WHISPER = {"d_model": 48, "encoder_layers": 4, "encoder_attention_heads": 4, "max_source_positions": 20}


class Text(torch.nn.Module):
    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


class Signal(torch.nn.Module):
    def forward(self, x):
        return self.model(x).last_hidden_state


class Cached(torch.nn.Module):
    """One step of a decoder of two layers, which takes the keys and values so far and returns them longer."""

    def forward(self, input_ids, attention_mask, position_ids, key_0, value_0, key_1, value_1):
        cache = transformers.DynamicCache()
        for index, (key, value) in enumerate([(key_0, value_0), (key_1, value_1)]):
            cache.update(key[:, :, :0], value[:, :, :0], index)
            cache.layers[index].keys, cache.layers[index].values = key, value
        result = self.model(input_ids, attention_mask, position_ids, past_key_values=cache, use_cache=True)
        present = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
        return result.last_hidden_state, *present


@dataclass
class Architecture:
    kind: str
    config: dict = field(repr=False)
    signal: tuple[int, ...] = ()  # The shape of one sample, for a model that reads no text.
    cached: bool = False
    dtype: torch.dtype = torch.float32

    def model(self):
        torch.manual_seed(0)
        model = transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(self.kind, **self.config)
        )
        if model.config.is_encoder_decoder:
            model = model.get_encoder()
        with torch.no_grad():
            for name, parameter in model.named_parameters():
                if (
                    parameter.ndim == 1
                ):  # Exporters merge equal weights, and fresh ones are all ones or zeros.
                    parameter += torch.empty_like(parameter).uniform_(-0.2, 0.2)
                elif parameter.ndim == 2 and "embed" not in name and self.kind != "t5":
                    parameter *= 5  # With fresh weights attention is nearly uniform, which would hide faults.
        return model.to(self.dtype)

    def interface(self):
        """The wrapping module, its example inputs, their free axes, and the names of its outputs."""
        if self.signal:
            return Signal(), {"x": torch.randn(2, *self.signal)}, {"x": {0: "batch"}}, ["y"]
        inputs = {
            "input_ids": torch.randint(0, VOCABULARY, (2, 7)),
            "attention_mask": torch.ones(2, 7, dtype=torch.long),
        }
        free = {name: {0: "batch", 1: "length"} for name in inputs}
        if not self.cached:
            return Text(), inputs, free, ["y"]
        inputs["attention_mask"] = torch.ones(2, 12, dtype=torch.long)
        inputs["position_ids"] = torch.arange(5, 12).repeat(2, 1)
        free |= {"attention_mask": {0: "batch", 1: "total"}, "position_ids": {0: "batch", 1: "length"}}
        past = ["past_key_0", "past_value_0", "past_key_1", "past_value_1"]
        for name in past:
            inputs[name] = torch.randn(2, 2, 5, 16, dtype=self.dtype)
            free[name] = {0: "batch", 2: "past"}
        return Cached(), inputs, free, ["y", *(name.replace("past", "present") for name in past)]

    def export(self, path, dynamo):
        model = self.model()
        module, inputs, free, outputs = self.interface()
        module.model = model
        axes = {"dynamic_shapes": list(free.values())} if dynamo else {"dynamic_axes": free}
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=outputs,
            opset_version=18 if dynamo else 17,
            dynamo=dynamo,
            external_data=False,
            **axes,
        )


EAGER = {"attn_implementation": "eager"}
ARCHITECTURES = {
    "qwen2_cache": Architecture("qwen2", GROUPED, cached=True),
    "mistral_fp16": Architecture("mistral", GROUPED, dtype=torch.float16),
    "gemma": Architecture("gemma", DECODER | {"num_key_value_heads": 1, "head_dim": 16}),
    "neox": Architecture("gpt_neox", DECODER),
    "gptj": Architecture("gptj", GPT | {"n_layer": 2, "rotary_dim": 8, "n_positions": 64}),
    "t5": Architecture("t5", T5 | {"use_cache": False}),
    "t5_eager": Architecture("t5", T5 | EAGER | {"use_cache": False}),
    "bert": Architecture("bert", TEXT),
    "dinov2": Architecture("dinov2", IMAGE, signal=(3, 28, 28)),
    "phi_eager": Architecture("phi", GROUPED | EAGER),
    "llama": Architecture("llama", GROUPED | {"num_hidden_layers": 4}),
    "gpt2": Architecture("gpt2", GPT | {"n_layer": 4}),
    "whisper": Architecture("whisper", WHISPER, signal=(80, 40)),
}
NAMES = [name + exporter for name in ARCHITECTURES for exporter in ("", "_dynamo")]
NAMES.remove("t5_dynamo")  # PyTorch fails to export it.


def export(name, folder):
    """The path of the model `name` in `folder`. One that is there already is kept."""
    path = Path(folder) / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".part")
        ARCHITECTURES[name.removesuffix("_dynamo")].export(draft, dynamo=name.endswith("_dynamo"))
        draft.rename(path)
    return path


if __name__ == "__main__":
    for name in sys.argv[2:] or NAMES:
        print(export(name, sys.argv[1]), flush=True)

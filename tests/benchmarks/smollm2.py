"""Exporting SmolLM2-135M with its real weights and its key-value cache. It needs torch and transformers."""

import torch
import transformers


class Step(torch.nn.Module):
    """It takes each layer's keys and values so far, and returns them longer."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, *past):
        cache = transformers.DynamicCache(config=self.model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        result = self.model(input_ids, attention_mask, position_ids, past_key_values=cache, use_cache=True)
        return result.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export(path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = model.config
    parts = [f"{i}.{part}" for i in range(config.num_hidden_layers) for part in ("key", "value")]
    past = {
        f"past_key_values.{part}": torch.randn(2, config.num_key_value_heads, 5, config.head_dim)
        for part in parts
    }
    inputs = {
        "input_ids": torch.arange(14).reshape(2, 7),
        "attention_mask": torch.ones(2, 12, dtype=torch.long),
        "position_ids": torch.arange(5, 12).repeat(2, 1),
    }
    free = {key: {0: "batch", 1: "total" if key == "attention_mask" else "length"} for key in inputs}
    with torch.no_grad():
        torch.onnx.export(
            Step(model).eval(),
            (*inputs.values(), *past.values()),
            draft := path.with_suffix(".part"),
            input_names=[*inputs, *past],
            output_names=["logits", *(f"present.{part}" for part in parts)],
            dynamic_axes=free | {key: {0: "batch", 2: "past"} for key in past},
            opset_version=17,
            dynamo=False,
        )
    draft.rename(path)

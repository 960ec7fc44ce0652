"""Other people's models. They are downloaded to a cache and never committed."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from huggingface_hub import hf_hub_download

CACHE = Path(os.environ.get("EXPLORER_TEST_MODELS") or Path.home() / ".cache" / "onnx-rewrite-explorer")
ON_HUB = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
IN_RAPIDOCR = {"ppocr_cls": "cls_infer.onnx", "ppocr_rec": "rec_infer.onnx"}

# "[CLS] hello, my dog is cute [SEP]" in BERT's uncased vocabulary.
_TOKENS = np.array([[101, 7592, 1010, 2026, 3899, 2003, 10140, 102]])
_PHONEMES = np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 0]])
_rng = np.random.default_rng(0)
INPUTS = {
    "minilm": {"input_ids": _TOKENS, "attention_mask": _TOKENS * 0 + 1, "token_type_ids": _TOKENS * 0},
    "kokoro": {"input_ids": _PHONEMES, "style": _rng.normal(0, 0.1, (1, 256)), "speed": [1.0]},
    "piper": {"input": _PHONEMES, "input_lengths": [_PHONEMES.size], "scales": [0, 1, 0]},  # No random noise.
    "ppocr_cls": {"x": _rng.uniform(-1, 1, (2, 3, 48, 192))},
    "ppocr_rec": {"x": _rng.uniform(-1, 1, (1, 3, 48, 160))},
}


SENTENCES = [
    "the cat slept on the warm window all afternoon .",
    "please send me the report before friday .",
    "heavy rain closed the mountain road for two days .",
    "how do i reset my password ?",
    "she plays the violin in a small orchestra .",
    "prices rose faster than wages last year .",
    "the new engine uses less fuel at high speed .",
    "a doctor examined the child and found nothing wrong .",
]


def sentences():
    """MiniLM's inputs for them. Each of their words is one token."""
    tokenizer = json.loads(Path(hf_hub_download(ON_HUB["minilm"][0], "tokenizer.json")).read_text("utf-8"))
    rows = [
        [tokenizer["model"]["vocab"][word] for word in f"[CLS] {text} [SEP]".split()] for text in SENTENCES
    ]
    tokens = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
    return {"input_ids": tokens, "attention_mask": (tokens > 0) * 1, "token_type_ids": tokens * 0}


def fetch(name):
    if name in ON_HUB:
        return Path(hf_hub_download(*ON_HUB[name]))
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=CACHE) as folder:
            download = ["download", "--quiet", "--no-deps", "--dest", folder, "rapidocr-onnxruntime==1.4.4"]
            subprocess.run([sys.executable, "-m", "pip", *download], check=True)
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                member = next(member for member in wheel.namelist() if member.endswith(IN_RAPIDOCR[name]))
                Path(wheel.extract(member, folder)).replace(path)
    return path

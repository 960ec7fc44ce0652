"""The real models of over 500 nodes."""

from functools import cache
from importlib.util import find_spec

from tests.real.models import CACHE, fetch

PUBLISHED = {
    "MiniLM": "minilm",
    "Kokoro": "kokoro",
    "Piper": "piper",
    "OCR classifier": "ppocr_cls",
    "OCR recogniser": "ppocr_rec",
}
EXPORTED = {
    "UNet": CACHE / "exported" / "Denoiser.onnx",
    "Llama": CACHE / "transformers" / "llama.onnx",
    "GPT-2": CACHE / "transformers" / "gpt2.onnx",
    "SmolLM2": CACHE / "smollm2.onnx",
}


@cache
def corpus():
    if not EXPORTED["SmolLM2"].exists() and find_spec("torch") and find_spec("transformers"):
        from tests.benchmarks.smollm2 import export

        CACHE.mkdir(parents=True, exist_ok=True)
        export(EXPORTED["SmolLM2"])
    exported = {title: path for title, path in EXPORTED.items() if path.exists()}
    if missing := [title for title in EXPORTED if title not in exported]:
        print(f"\nLeft out, until `make real-models` has run: {', '.join(missing)}.")
    return {title: fetch(name) for title, name in PUBLISHED.items()} | exported

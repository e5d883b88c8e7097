"""How often each precision gives fp32's answer: python -m bench.agreement

ONNX Runtime's fp32 result is the reference. Its 8-bit files are those of the family "precision".
"""

import tempfile
from collections.abc import Callable
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from numpy.typing import NDArray

from bench import engines, zoo
from bench.engines import Session
from bench.row import arrays
from bench.rows.precision import CONVOLUTIONAL, TRANSFORMER, peers_file
from bench.zoo import samples
from bench.zoo.catalogue import MINILM
from bench.zoo.decoding import advance
from bench.zoo.speech import WHISPER

# Takes a model's name and kind.
Load = Callable[[str, str], Session]
THREADS = 2


def top_classes(name: str, kind: str, load: Load) -> NDArray[Any]:
    """Of 18 crops of each photograph."""
    scale = [(0.5, 0.5, 0.5)] * 2 if name == "vit" else []
    photos = samples.photos(len(samples.PHOTOS), 320, 320, *scale)
    corners = [(top, left) for top in (0, 48, 96) for left in (0, 48, 96)]
    crops = [photos[..., top : top + 224, left : left + 224] for top, left in corners]
    model = load(name, kind)
    batches = [np.ascontiguousarray(crop[..., ::step]) for crop in crops for step in (1, -1)]
    return np.concatenate([arrays(model.call({"pixel_values": x}))[0].argmax(1) for x in batches])


def top_ten(load: Load) -> NDArray[Any]:
    """For each sentence, whether each other is among its ten nearest."""
    model = load("minilm-pooled", TRANSFORMER)
    feeds = [samples.tokens(MINILM, [sentence]) for sentence in samples.sentences(140)]
    vectors = np.concatenate([arrays(model.call(one))[0] for one in feeds])
    similarity = vectors @ vectors.T - 2 * np.eye(len(vectors))
    ranks: NDArray[Any] = (-similarity).argsort(1).argsort(1)
    return ranks < 10


def words(load: Load) -> list[str]:
    """What Whisper hears in 30 seconds. The step between its two models is always in fp32."""
    whisper = transformers.AutoModel.from_pretrained(WHISPER).requires_grad_(False)
    encoder, decoder = load("whisper-encoder", TRANSFORMER), load("whisper-decoder", TRANSFORMER)
    (encoded,) = arrays(encoder.call(zoo.feeds("whisper-encoder", "30s")))
    feeds = zoo.feeds("whisper-decoder", "prompt")
    for index, layer in enumerate(whisper.decoder.layers):
        attention = layer.encoder_attn
        for name, linear in (("key", attention.k_proj), ("value", attention.v_proj)):
            rows = encoded @ linear.weight.numpy().T
            rows += 0 if linear.bias is None else linear.bias.numpy()
            heads = rows.reshape(1, -1, attention.num_heads, attention.head_dim)
            feeds[f"cross.{index}.{name}"] = np.ascontiguousarray(heads.swapaxes(1, 2))
    tokens: list[int] = []
    while len(tokens) < 200 and whisper.config.eos_token_id not in tokens:
        feeds = advance(feeds, decoder.run(feeds))
        tokens.append(feeds["input_ids"].item())
    heard: str = samples.tokenizer(WHISPER).decode(tokens)
    return [word.strip(".,?!") for word in heard.lower().split()]


def same_classes(ours: NDArray[Any], expected: NDArray[Any]) -> str:
    return f"{(ours == expected).sum()} of {expected.size}"


def same_neighbours(ours: NDArray[Any], expected: NDArray[Any]) -> str:
    return f"{(ours & expected).sum() / expected.sum():.1%}"


def same_words(ours: list[str], expected: list[str]) -> str:
    blocks = SequenceMatcher(None, ours, expected, autojunk=False).get_matching_blocks()
    return f"{sum(block.size for block in blocks)} of {len(expected)}"


def load_sprat(precision: str, name: str, kind: str) -> Session:
    return engines.sprat(zoo.model(name), THREADS, precision=precision)


def load_reference(name: str, kind: str) -> Session:
    return engines.onnxruntime(zoo.model(name), THREADS)


def load_peers_file(name: str, kind: str) -> Session:
    with tempfile.TemporaryDirectory() as folder:
        return engines.onnxruntime(peers_file(name, kind, Path(folder)), THREADS)


TASKS: dict[str, tuple[Callable[[Load], Any], Callable[[Any, Any], str]]] = {
    "top class, ResNet-50": (partial(top_classes, "resnet50", CONVOLUTIONAL), same_classes),
    "top class, MobileNetV3": (partial(top_classes, "mobilenetv3", CONVOLUTIONAL), same_classes),
    "top class, ViT": (partial(top_classes, "vit", TRANSFORMER), same_classes),
    "top ten sentences, MiniLM": (top_ten, same_neighbours),
    "words, Whisper": (words, same_words),
}


def main() -> None:
    loaders: list[Load] = [partial(load_sprat, name) for name in ("full", "fast", "int8")]
    print("| the same as fp32's | `full` | `fast` | `int8` | ONNX Runtime, 8-bit file |")
    print("|---|---|---|---|---|")
    for title, (task, compare) in TASKS.items():
        expected = task(load_reference)
        cells = [compare(task(load), expected) for load in [*loaders, load_peers_file]]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

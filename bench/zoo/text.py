"""Text encoders, exported from PyTorch with a dynamic batch and length."""

from collections.abc import Callable
from pathlib import Path

import torch
import transformers

from bench.zoo import Cases, samples
from bench.zoo.export import export


def _export(
    path: Path,
    exporter: str,
    model: torch.nn.Module,
    cases: Cases,
    output: str,
    call: Callable[..., torch.Tensor] | None = None,
) -> Cases:
    example = cases["padded"]
    axes = {name: {0: "batch", 1: "length"} for name in example}
    call = call or (lambda **inputs: model(**inputs)[output])
    export(path, exporter, model, call, example, axes, [output])
    return cases


def _cases_without_segments(repository: str) -> Cases:
    cases = samples.text_cases(repository)
    for feeds in cases.values():
        del feeds["token_type_ids"]
    return cases


def encoder(path: Path, repository: str, exporter: str, attention: str) -> Cases:
    model = transformers.AutoModel.from_pretrained(repository, attn_implementation=attention)
    has_segments = hasattr(model.config, "type_vocab_size")
    cases = samples.text_cases(repository) if has_segments else _cases_without_segments(repository)
    return _export(path, exporter, model, cases, "last_hidden_state")


def classifier(path: Path, repository: str, exporter: str, attention: str) -> Cases:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        repository, attn_implementation=attention
    )
    cases = _cases_without_segments("distilbert/distilbert-base-uncased")
    return _export(path, exporter, model, cases, "logits")


def sentence_embedder(path: Path, repository: str, exporter: str, attention: str) -> Cases:
    """The encoder, the mean over real tokens and the L2 norm, as sentence-transformers has them."""
    model = transformers.AutoModel.from_pretrained(repository, attn_implementation=attention)

    def call(**inputs: torch.Tensor) -> torch.Tensor:
        hidden = model(**inputs).last_hidden_state
        mask = inputs["attention_mask"].unsqueeze(-1).expand(hidden.size()).to(hidden.dtype)
        mean = (hidden * mask).sum(1) / mask.sum(1).clamp(min=1e-9)
        return torch.nn.functional.normalize(mean, dim=1)

    cases = samples.text_cases(repository)
    return _export(path, exporter, model, cases, "sentence_embedding", call)


def cross_encoder(path: Path, exporter: str, attention: str) -> Cases:
    repository = "cross-encoder/ms-marco-MiniLM-L6-v2"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        repository, attn_implementation=attention
    )
    pairs = [("When is an object destroyed?", sentence) for sentence in samples.sentences(32)]
    cases = {
        "padded": samples.tokens(repository, pairs[:3]),
        "sentences": samples.tokens(repository, pairs),
    }
    return _export(path, exporter, model, cases, "logits")


def t5_encoder(path: Path, exporter: str) -> Cases:
    repository = "google-t5/t5-small"
    model = transformers.T5EncoderModel.from_pretrained(repository)
    return _export(path, exporter, model, _cases_without_segments(repository), "last_hidden_state")

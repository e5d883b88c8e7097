"""The zoo's models, and how each one is made."""

from typing import NamedTuple

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Recipe(NamedTuple):
    """A function of this package, named so that listing the zoo does not import PyTorch.

    It is called as function(path, *arguments), writes the model there and returns its inputs.
    """

    function: str
    arguments: tuple[str, ...]


def recipe(function: str, *arguments: str) -> Recipe:
    return Recipe(function, arguments)


# "script" and "dynamo" are PyTorch's two exporters; "eager" and "sdpa" its two forms of attention.
CATALOGUE = {
    "minilm": recipe("published.minilm", "onnx/model.onnx"),
    "minilm-int8": recipe("published.minilm", "onnx/model_quantized.onnx"),
    "minilm-int8-cut": recipe("cut.before_quantising", "minilm-int8"),
    "minilm-fp16": recipe("quantised.half", "minilm"),
    "minilm-q4": recipe("quantised.four_bit", "minilm"),
    "resnet18": recipe("vision.classifier", "resnet18.a1_in1k", "script"),
    "resnet50": recipe("vision.classifier", "resnet50.a1_in1k", "dynamo"),
    "mobilenetv2": recipe("vision.mobilenet_v2", "script"),
    "distilbert": recipe("text.classifier", SST2, "script", "sdpa"),
    "vit": recipe("vision.vit", "dynamo", "sdpa"),
    "minilm-script-eager": recipe("text.encoder", MINILM, "script", "eager"),
    "minilm-script-sdpa": recipe("text.encoder", MINILM, "script", "sdpa"),
    "minilm-dynamo-eager": recipe("text.encoder", MINILM, "dynamo", "eager"),
    "minilm-dynamo-sdpa": recipe("text.encoder", MINILM, "dynamo", "sdpa"),
    "piper": recipe("published.piper"),
    "piper-cut": recipe("cut.piper"),
    "kokoro": recipe("published.kokoro"),
    "kokoro-cut": recipe("cut.kokoro"),
    "whisper-encoder": recipe("speech.whisper_encoder", "dynamo", "sdpa"),
    "whisper-decoder": recipe("decoders.whisper", "dynamo", "sdpa"),
    "distilgpt2": recipe("decoders.language_model", "distilbert/distilgpt2", "dynamo", "sdpa"),
    "t5-encoder": recipe("text.t5_encoder", "dynamo"),
    "t5-decoder": recipe("decoders.t5", "dynamo"),
    "wav2vec2": recipe("speech.wav2vec2", "script", "eager"),
    "detr": recipe("vision.detr", "script", "eager"),
    "dinov2": recipe("vision.dinov2", "script", "sdpa"),
    "vgg16": recipe("vision.classifier", "vgg16.tv_in1k", "script"),
    "unet": recipe("vision.unet", "script"),
    "bert": recipe("text.encoder", "google-bert/bert-base-uncased", "script", "sdpa"),
    "mobilenetv3": recipe("vision.classifier", "mobilenetv3_large_100.ra_in1k", "dynamo"),
    "efficientnet-b0": recipe("vision.classifier", "efficientnet_b0.ra_in1k", "script"),
    "minilm-pooled": recipe("text.sentence_embedder", MINILM, "script", "sdpa"),
    "cross-encoder": recipe("text.cross_encoder", "dynamo", "sdpa"),
    "distilbert-int8": recipe("quantised.dynamic_int8", "distilbert"),
    "resnet18-qdq": recipe("quantised.qdq", "resnet18"),
    "smollm2": recipe(
        "decoders.language_model", "HuggingFaceTB/SmolLM2-135M-Instruct", "dynamo", "sdpa"
    ),
    "convnext": recipe("vision.untrained", "convnext_tiny", "200x296"),
    "densenet": recipe("vision.untrained", "densenet121", "201x267"),
    "swin": recipe("vision.untrained", "swin_tiny_patch4_window7_224", "224x224"),
    "regnet": recipe("vision.untrained", "regnety_008", "180x243"),
    "inception": recipe("vision.untrained", "inception_v3", "277x311"),
    "ghostnet": recipe("vision.untrained", "ghostnet_100", "250x190"),
    "resnext": recipe("vision.untrained", "resnext50_32x4d", "224x224"),
    "mnasnet": recipe("vision.untrained", "mnasnet_100", "224x224"),
    "cspdarknet": recipe("vision.untrained", "cspdarknet53", "256x256"),
    "mobilevit": recipe("vision.untrained", "mobilevit_s", "256x256"),
    "deit": recipe("vision.untrained", "deit_small_patch16_224", "224x224"),
    "efficientnetv2": recipe("vision.untrained", "efficientnetv2_rw_t", "288x288"),
    "hrnet": recipe("vision.untrained", "hrnet_w18_small_v2", "224x224"),
    "mpnet": recipe("text.encoder", "sentence-transformers/all-mpnet-base-v2", "script", "eager"),
    "e5": recipe("text.encoder", "intfloat/e5-small-v2", "dynamo", "sdpa"),
    "wake-word": recipe("signals.wake_word", "script"),
    "wake-word-dynamo": recipe("signals.wake_word", "dynamo"),
    "denoiser": recipe("signals.denoiser", "script"),
    "denoiser-dynamo": recipe("signals.denoiser", "dynamo"),
    "codec": recipe("signals.codec", "script"),
    "smollm2-q4": recipe("quantised.four_bit", "smollm2"),
}


def tolerance(name: str) -> float:
    """The relative L2 distance within which two correct engines agree on a model.

    Two limits are wide because the models magnify rounding. Changing one vector of int8 MiniLM's
    weights in the last bit moves ONNX Runtime's own result by up to 0.13, and turning its optimiser
    off moves Piper's by 6e-5. Their "-cut" forms hold the same nodes to the usual limit.
    """
    limits = {"int8": 2e-1, "qdq": 5e-2, "fp16": 5e-3, "piper": 5e-4}
    return limits.get(name.split("-")[-1], 1e-4)

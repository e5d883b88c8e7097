"""A profile cuts off the padding that a model provably ignores, and no other."""

import numpy as np
import onnx
import pytest

import sprat
from helpers import make_model, node, relative_error, run_onnxruntime

LENGTH, WIDTH, WORDS = 40, 8, 50
LOWEST = np.finfo(np.float32).min

# Each part has its nodes, and whether it lets the padding go.
POSITIONS = {
    "range": ([node("Range", "zero length unit", "places")], True),
    "slice": ([node("Slice", "numbers start lengths", "places")], True),
    "counted": ([node("CumSum", "seen unit", "sums"), node("Mul", "sums seen", "places")], True),
    "reversed": (
        [node("Range", "zero length unit", "rising"), node("Sub", "length rising", "places")],
        False,
    ),
    "counted from the end": ([node("CumSum", "seen unit", "places", reverse=1)], True),
    "padding counted": (
        [node("Sub", "unit seen", "unseen"), node("CumSum", "unseen unit", "places", reverse=1)],
        False,
    ),
}
MASKS = {
    "lowest": ([node("Where", "keys nothing lowest", "bias")], True),
    "infinite": ([node("Where", "keys nothing infinite", "bias")], True),
    "causal": (
        [
            node("Range", "zero length unit", "columns"),
            node("Unsqueeze", "columns one", "rows"),
            node("LessOrEqual", "columns rows", "earlier"),
            node("And", "earlier keys", "both"),
            node("Where", "both nothing lowest", "bias"),
        ],
        True,
    ),
    "weak": ([node("Where", "keys nothing weak", "bias")], False),
    "inverted": ([node("Where", "keys lowest nothing", "bias")], False),
    "none": ([node("Identity", "nothing", "bias")], False),
}
MIXERS = {
    "rows": ([node("MatMul", "attended square", "h")], True),
    "window": (
        [
            node("Transpose", "attended", "planar", perm=[0, 2, 1]),
            node("Conv", "planar taps", "mixed", pads=[4, 4]),
            node("Transpose", "mixed", "h", perm=[0, 2, 1]),
        ],
        False,
    ),
    "length": ([node("Cast", "length", "size", to=1), node("Div", "attended size", "h")], False),
    "mean added": (
        [node("ReduceMean", "attended one", "mean"), node("Add", "attended mean", "h")],
        False,
    ),
    "backwards": ([node("CumSum", "attended unit", "h", reverse=1)], False),
}
HEADS = {
    "first": ([node("Gather", "h zero", axis=1)], True),
    "sliced": ([node("Slice", "h start one one")], True),
    "masked mean": (
        [
            node("Mul", "h column", "terms"),
            node("ReduceSum", "terms one", "total"),
            node("ReduceSum", "column one", "count"),
            node("Div", "total count"),
        ],
        True,
    ),
    "chosen": (
        [
            node("Equal", "column nothing", "hidden"),
            node("Where", "hidden nothing h", "terms"),
            node("ReduceSum", "terms one"),
        ],
        True,
    ),
    "product": ([node("Unsqueeze", "weights one", "row"), node("MatMul", "row h")], True),
    "chosen padding": (
        [
            node("Equal", "column nothing", "hidden"),
            node("Where", "hidden h nothing", "terms"),
            node("ReduceSum", "terms one"),
        ],
        False,
    ),
    "mean of masked": ([node("Mul", "h column", "terms"), node("ReduceMean", "terms one")], False),
    "largest masked": ([node("Mul", "h column", "terms"), node("ReduceMax", "terms one")], False),
    "sum": ([node("ReduceSum", "h one")], False),
    "last": ([node("Gather", "h last", axis=1)], False),
    "thirtieth": ([node("Gather", "h thirty", axis=1)], False),
    "fixed weights": ([node("MatMul", "by_place h")], False),
    "all": ([node("Identity", "h")], False),
}
PARTS = (POSITIONS, MASKS, MIXERS, HEADS)


def encoder(names):
    rng = np.random.default_rng(0)
    integers = {"zero": 0, "unit": 1, "last": -1, "thirty": 30, "start": [0], "one": [1]}
    integers |= {"two": [2], "numbers": np.arange(64)}
    floats = {"nothing": 0, "lowest": LOWEST, "infinite": -np.inf, "weak": -2}
    shapes = {"words": (WORDS, WIDTH), "by_position": (64, WIDTH), "by_place": (1, LENGTH)}
    shapes |= dict.fromkeys(["wq", "wk", "square"], (WIDTH, WIDTH)) | {"taps": (WIDTH, WIDTH, 9)}
    constants = {name: np.array(x) for name, x in integers.items()}
    constants |= {name: np.float32(x) for name, x in floats.items()}
    constants |= {name: rng.standard_normal(shape, "f") / 2 for name, shape in shapes.items()}
    places, mask, mixer, head = (part[name][0] for part, name in zip(PARTS, names, strict=True))
    nodes = [
        node("Shape", "ids", "lengths", start=1),
        node("Squeeze", "lengths", "length"),
        node("Cast", "seen", "weights", to=1),
        node("Unsqueeze", "weights two", "column"),
        node("Cast", "seen", "flags", to=9),
        node("Unsqueeze", "flags one", "keys"),
        *places,
        *mask,
        node("Gather", "words ids", "meanings"),
        node("Gather", "by_position places", "offsets"),
        node("Add", "meanings offsets", "x"),
        node("MatMul", "x wq", "q"),
        node("MatMul", "x wk", "k"),
        node("Transpose", "k", "turned", perm=[0, 2, 1]),
        node("MatMul", "q turned", "scores"),
        node("Add", "scores bias", "masked"),
        node("Softmax", "masked", "shares"),
        node("MatMul", "shares x", "attended"),
        *mixer,
        *head,
    ]
    return make_model(nodes, dict.fromkeys(["ids", "seen"], (np.int64, ["B", "T"])), "y", constants)


def open_profile(path, ids="ids", mask="seen", **options):
    text = f"""rank-profile p {{
        onnx-model m {{
            file: {path.name}
            input {ids}: attribute(ids)
            input {mask}: attribute(mask)
        }}
        first-phase {{ expression: 0 }}
        match-features: onnx(m)
    }}"""
    return sprat.RankProfile(text, folder=path.parent, **options)


def results(profile, ids, masks):
    kind = f"tensor<float>(d0[1],d1[{ids.shape[1]}])"
    columns = {"ids": ids, "mask": masks}
    columns = {name: sprat.Batch.from_numpy(x[:, None], kind) for name, x in columns.items()}
    return profile.rank({}, columns).features["onnx(m)"].to_numpy()


def documents(rng):
    """The first eight are padded at the end. Then: all padding, none, at the start, and holes."""
    masks = np.arange(LENGTH) < rng.integers(1, 25, (14, 1))
    masks[8], masks[9], masks[10] = False, True, masks[10, ::-1]
    masks[11:] &= rng.random((3, LENGTH)) < 0.6
    masks[13, 33] = True
    return rng.integers(3, WORDS, masks.shape), masks.astype(np.int64)


def is_cut(profile, ids, masks):
    """A word that does not exist fails a run, unless it has been cut off."""
    ids = ids[:8].copy()
    ids[:, -1] = 10**6
    try:
        results(profile, ids, masks[:8])
    except sprat.Error as error:
        if "out of range" not in str(error):
            raise
        return False
    return True


def check_against_onnxruntime(model, profile, ids, masks):
    found = results(profile, ids, masks)
    for i, result in enumerate(found):
        names = (port.name for port in model.graph.input)
        feeds = dict(zip(names, (ids[i : i + 1], masks[i : i + 1]), strict=True))
        assert relative_error(result, run_onnxruntime(model, feeds)[0]) < 1e-4, masks[i]


def combinations():
    """Each part beside the usual others, and then random choices."""
    usual, rng = [next(iter(part)) for part in PARTS], np.random.default_rng(0)
    alone = [(*usual[:i], name, *usual[i + 1 :]) for i, part in enumerate(PARTS) for name in part]
    mixed = [tuple(str(rng.choice(list(part))) for part in PARTS) for _ in range(20)]
    return sorted({*alone, *mixed})


@pytest.mark.parametrize("names", combinations(), ids=", ".join)
def test_results_are_those_with_the_padding(names, tmp_path):
    model = encoder(names)
    onnx.save(model, tmp_path / "m.onnx")
    profile = open_profile(tmp_path / "m.onnx")
    ids, masks = documents(np.random.default_rng(1))
    # Where no key is visible, a softmax has no result to compare.
    masks[:, 0] |= names[1] == "infinite"
    check_against_onnxruntime(model, profile, ids, masks)
    if all(part[name][1] for part, name in zip(PARTS, names, strict=True)):
        assert is_cut(profile, ids, masks)
        assert not is_cut(open_profile(tmp_path / "m.onnx", plain=True), ids, masks)


def test_each_length_of_input_has_its_own_proof(tmp_path):
    """Up to 16 tokens the slice is all of them, and beyond that it is not."""
    nodes = [
        node("Cast", "ids", "numbers", to=1),
        node("Slice", "numbers zero sixteen one", "start"),
        node("Transpose", "start", "column"),
        node("Cast", "seen", "weights", to=1),
        node("Slice", "weights zero sixteen one", "row"),
        node("MatMul", "row column"),
    ]
    ports = dict.fromkeys(["ids", "seen"], (np.int64, ["B", "T"]))
    model = make_model(nodes, ports, "y", {"zero": [0], "one": [1], "sixteen": [16]})
    onnx.save(model, tmp_path / "m.onnx")
    profile = open_profile(tmp_path / "m.onnx")
    ids, masks = documents(np.random.default_rng(2))
    for length in (12, LENGTH, 3, 12):
        check_against_onnxruntime(model, profile, ids[:, :length], masks[:, :length])


@pytest.mark.models
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    ("family", "attention", "cuts"),
    [
        ("bert", "eager", True),
        ("bert", "sdpa", True),
        ("distilbert", "sdpa", True),
        ("xlm-roberta", "sdpa", True),
        ("convbert", "eager", False),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_exported_cross_encoders(family, attention, cuts, dynamo, tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=WORDS, num_labels=1, initializer_range=0.2, **sizes
    )
    classifier = transformers.AutoModelForSequenceClassification.from_config(
        config, attn_implementation=attention
    )

    class Scorer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.classifier = classifier

        def forward(self, ids, seen):
            return self.classifier(input_ids=ids, attention_mask=seen).logits

    ids, masks = documents(np.random.default_rng(3))
    axes = {name: {0: "batch", 1: "length"} for name in ("ids", "seen")}
    torch.onnx.export(
        Scorer().eval(),
        (torch.tensor(ids[:2]), torch.tensor(masks[:2])),
        tmp_path / "m.onnx",
        input_names=list(axes),
        dynamo=dynamo,
        **{"dynamic_shapes" if dynamo else "dynamic_axes": axes},
    )
    profile = open_profile(tmp_path / "m.onnx")
    check_against_onnxruntime(onnx.load(tmp_path / "m.onnx"), profile, ids, masks)
    assert is_cut(profile, ids, masks) == cuts

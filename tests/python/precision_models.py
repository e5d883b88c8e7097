"""Small networks whose layers are wide enough to be rounded."""

import numpy as np
import pytest

import sprat
from helpers import make_model, node, normal

WIDTH, WORDS = 128, 600


def weights(rng, outputs, *inputs):
    return normal(rng, outputs, *inputs) / np.float32(np.sqrt(np.prod(inputs)))


def load(model, precision="full", **options):
    return sprat.load(model.SerializeToString(), precision=precision, **options)


def product(depth=WIDTH, columns=WIDTH, w=None):
    w = weights(np.random.default_rng(0), columns, depth).T if w is None else w
    return make_model(node("MatMul", "x w"), {"x": (np.float32, ["n", depth])}, constants={"w": w})


def needs(precision):
    reached = load(product(), precision).precision == precision
    return pytest.mark.skipif(not reached, reason=f"this CPU gains nothing from {precision}")


def encoder(layers=2):
    """Token numbers [batch, length] to vectors, by attention and a wider product in each layer."""
    rng = np.random.default_rng(0)
    constants = {"table": normal(rng, WORDS, WIDTH), "gain": np.ones(WIDTH, np.float32)}
    nodes = [node("Gather", "table ids", "h0")]

    def linear(x, name, inputs, outputs):
        constants[f"{name}.w"] = weights(rng, outputs, inputs).T.copy()
        constants[f"{name}.b"] = normal(rng, outputs) / 4
        nodes.append(node("MatMul", f"{x} {name}.w", f"{name}.sum", name=name))
        nodes.append(node("Add", f"{name}.sum {name}.b", name))

    for i in range(layers):
        for name in "qkv":
            linear(f"h{i}", f"{name}{i}", WIDTH, WIDTH)
        nodes.append(node("Attention", f"q{i} k{i} v{i}", f"a{i}", q_num_heads=4, kv_num_heads=4))
        linear(f"a{i}", f"up{i}", WIDTH, 4 * WIDTH)
        nodes.append(node("Gelu", f"up{i}", f"g{i}"))
        linear(f"g{i}", f"down{i}", 4 * WIDTH, WIDTH)
        nodes.append(node("Add", f"down{i} h{i}", f"s{i}"))
        nodes.append(node("LayerNormalization", f"s{i} gain", f"h{i + 1}"))
    nodes.append(node("Identity", f"h{layers}"))
    return make_model(nodes, {"ids": (np.int64, ["batch", "length"])}, constants=constants)


def sentences(count, length=40, seed=1):
    return np.random.default_rng(seed).integers(0, WORDS, (count, length))

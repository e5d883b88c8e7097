"""Operators written in Python."""

import gc
import weakref

import numpy as np
import pytest

import sprat
from helpers import assert_same, make_model, node

X = np.array([[1, 0, -3]], np.float32)


def load(op, inputs="x", outputs="y", **attributes):
    nodes = node("Mine", inputs, outputs, domain="com.example", name="mine", **attributes)
    source = make_model(nodes, {"x": (np.float32, None)}).SerializeToString()
    return sprat.load(source, custom_ops={"com.example.Mine": op})


def test_inputs_and_attributes():
    seen = {}

    def run(x, absent, again, **attributes):
        seen.update(attributes, absent=absent)
        return (x * attributes["gain"] + again).T

    model = load(run, "x _ x", gain=2.0, count=3, mode="fast", sizes=[1, 2], table=np.eye(2))
    assert_same(model.run(X)["y"], 3 * X.T)
    assert_same(seen.pop("sizes"), np.array([1, 2]))
    assert_same(seen.pop("table"), np.eye(2))
    assert seen == {"gain": 2.0, "count": 3, "mode": "fast", "absent": None}


def test_several_outputs_with_types_and_shapes_of_their_own():
    op = sprat.CustomOp(
        run=lambda x: (np.flatnonzero(x), np.array([f"é{v:g}" for v in x.flat], str)),
        types=lambda dtype: (np.int64, object),
    )
    model = load(op, outputs="where text")
    assert [port.dtype for port in model.outputs] == [np.int64, object]
    for x in (X, np.zeros(0, np.float32), np.ones(40, np.float32)):
        results = model.run(x)
        assert_same(list(results.values()), list(op.run(x)))


def test_replacing_a_built_in_operator():
    source = make_model([node("Relu", "x", "r"), node("Neg", "r")], {"x": X}).SerializeToString()
    assert_same(sprat.load(source, custom_ops={"Relu": np.abs}).run(X)["y"], -np.abs(X))


def test_an_exception_is_the_cause():
    with pytest.raises(sprat.Error, match=r"mine.*ZeroDivisionError") as raised:
        load(lambda x: 1 // 0).run(X)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    with pytest.raises(sprat.Error) as raised:
        sprat.load(b"\x08")
    assert raised.value.__cause__ is None


def test_an_interrupt_passes_through():
    def run(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load(run).run(X)


@pytest.mark.parametrize(
    ("op", "outputs", "message"),
    [
        (lambda x: x, "y z", "2 outputs"),
        (lambda x: None, "y", "None"),
        (lambda x: x.astype(np.int32), "y", "int32"),
        (sprat.CustomOp(np.abs, lambda dtype: np.complex64), "y", "complex64"),
    ],
)
def test_wrong_results(op, outputs, message):
    with pytest.raises(sprat.Error, match=message):
        load(op, outputs=outputs).run(X)


def test_the_function_lives_as_long_as_it_is_needed():
    class Owner:
        def run(self, x):
            return x + 1

    owner = Owner()
    owner.model = load(owner.run)
    state = owner.model.select(["y"]).state()
    watcher = weakref.ref(owner)
    del owner
    gc.collect()
    assert_same(state.run(X)["y"], X + 1)
    del state
    gc.collect()
    assert watcher() is None

"""Extension lines, and tract's dialect, assertions and tract_extra operators, against tract."""

import re

import numpy as np
import pytest
import tract

import sprat
from helpers import assert_same
from nnef_files import (
    X,
    dat,
    graph,
    noise,
    refusal,
    result,
    run_tract,
    streamed,
    tract_nnef,
    write_folder,
)

CORE = "extension tract_registry tract_core;"
KHR = "KHR_enable_fragment_definitions"


@pytest.mark.parametrize("listed", ["ACME_x", "ACME_x 2", f"{KHR}, ACME_x", f"{KHR} ACME_x"])
def test_only_tracts_dialect_ignores_an_unknown_extension(listed, tmp_path):
    assert "'ACME_x' is not supported" in refusal(graph("y = -x;", X, head=f"extension {listed};"))
    text = graph("y = neg(x);", X, head=f"{CORE} extension {listed};")
    assert_same([result(text)], run_tract(write_folder(tmp_path, {"graph.nnef": text}), X.values()))


def test_nor_does_tract_ignore_an_unknown_registry(tmp_path):
    text = graph("y = neg(x);", X, head="extension tract_registry acme;")
    assert "registry 'acme'" in refusal(text)
    with pytest.raises(tract.TractError, match="Registry not found"):
        tract_nnef().load(write_folder(tmp_path, {"graph.nnef": text}))


@pytest.mark.parametrize(
    "call",
    [
        "sigmoid(x, axes = [0])",
        "sigmoid(x, 2.0)",
        "add(x, x, 3.0, alpha = 2.0)",
        "softmax(x, dim = 5, axes = [0])",
        "tract_core_erf(x, axes = [0])",
        "twice(x, factor = 3.0)",
    ],
)
def test_only_tracts_dialect_ignores_surplus_arguments(call, tmp_path):
    twice = "fragment twice(x: tensor<scalar>) -> (y: tensor<scalar>) { y = x * 2.0; }"
    assert re.search("no parameter|arguments, not", refusal(graph(f"y = {call};", X, head=twice)))
    text = graph(f"y = {call};", X, head=CORE + twice)
    assert_same([result(text)], run_tract(write_folder(tmp_path, {"graph.nnef": text}), X.values()))


def test_an_unknown_argument_of_tracts_own_operator_may_mean_something():
    text = graph("y = tract_core_cumsum(x, axis = 0, wrap = true);", X, head=CORE)
    assert "no parameter 'wrap'" in refusal(text)


def asserting(*assertions):
    lines = "".join(f"extension tract_assert {assertion};" for assertion in assertions)
    return f"""version 1.0; extension tract_registry tract_core;
    extension tract_symbol S; extension tract_symbol P; {lines}
    graph g(a, b) -> (y) {{
        a = external(shape = [S]); b = external(shape = [P]);
        y = concat([a, b], axis = 0); }}"""


def feeds(s, p):
    return {"a": noise(s), "b": noise(p)}


@pytest.mark.parametrize(
    ("assertions", "holds"),
    [
        (["S >= 1"], lambda s, p: s >= 1),
        (["S + P <= 4", "2*P > S/2"], lambda s, p: s + p <= 4 and 2 * p > s // 2),
        (["max(S, P) == 2", "Absent < S"], lambda s, p: max(s, p) == 2),
        (["tg: S==1", "pp: P==0", "tg : P>=2"], lambda s, p: (s == 1 and p >= 2) or p == 0),
    ],
)
def test_sizes_that_break_an_assertion_are_refused(assertions, holds, tmp_path):
    text = asserting(*assertions).encode()
    sprat.load(text).save(tmp_path / "saved")
    for model in (sprat.load(text), sprat.load(text, plain=True), sprat.load(tmp_path / "saved")):
        for s, p in np.ndindex(4, 4):
            if holds(s, p):
                assert_same(model.run(feeds(s, p))["y"], np.concatenate([noise(s), noise(p)]))
            else:
                with pytest.raises(sprat.Error, match="the model asserts"):
                    model.run(feeds(s, p))


def test_an_assertion_that_is_known_to_hold_costs_nothing(tmp_path):
    for text, shapes in ((asserting("S >= 0"), {}), (asserting("S <= 4"), {"S": 3})):
        sprat.load(text.encode(), shapes=shapes).save(tmp_path)
        assert_same(run_tract(tmp_path, feeds(3, 1).values()), [np.append(noise(3), noise(1))])
    with pytest.raises(sprat.Error, match="the model asserts S <= 4"):
        sprat.load(asserting("S <= 4").encode(), shapes={"S": 5})


@pytest.mark.parametrize(
    ("assertion", "message"),
    [("S + 1", "expected a comparison"), ("S = P", "found '='"), ("1 < S#P", "not supported")],
)
def test_assertions_that_cannot_be_checked(assertion, message):
    with pytest.raises(sprat.Error, match=f"the assertion .*{message}"):
        sprat.load(asserting(assertion).encode())


def peer(path):
    return tract_nnef().with_tract_extra().load(path)


@pytest.mark.parametrize(
    ("call", "state"),
    [
        ("mean_norm(late, state, axis = 1, alpha = 0.9, scaling_factor = 40.0)", (1, 3, 2)),
        ("unit_norm(late, state, axis = 1, alpha = 0.7, epsilon = 0.5)", (1, 3, 2)),
        ("unit_norm(late, state, axis = 1, alpha = 0.7, complex = true)", (1, 3)),
    ],
)
def test_moving_averages(call, state, tmp_path):
    import tract

    text = f"""version 1.0; extension tract_registry tract_core; extension tract_symbol S;
    extension tract_registry tract_extra;
    extension tract_assert S >= 2; extension tract_assert S < 99;
    graph g(x) -> (y) {{
        x = external(shape = [1, S, 3, 2]);
        state = variable(label = 'state', shape = {list(state)});
        late = slice(x, axes = [1], begin = [2], end = [0]);
        y = tract_extra_exp_{call}; }}"""
    files = {"graph.nnef": text, "state.dat": dat(abs(noise(*state)))}
    path, x = write_folder(tmp_path / "model", files), noise(1, 16, 3, 2)
    expected = peer(path).into_runnable().run([x])[0].to_numpy()
    model = sprat.load(path)
    model.save(tmp_path / "saved")
    for form in (model, sprat.load(path, plain=True), sprat.load(tmp_path / "saved")):
        assert_same(form.run(x)["y"], expected, 1e-5)
    pulsed = peer(path)
    pulsed.transform(tract.Pulse(4, symbol="S"))
    tract_nnef().with_tract_extra().write_model_to_dir(pulsed, tmp_path / "pulsed")
    assert "skip = 2" in (tmp_path / "pulsed/graph.nnef").read_text()
    for stream in (model.stream("S", pulse=4), sprat.load(tmp_path / "pulsed").stream()):
        (result,) = streamed(stream, {"x": x}, 3).values()
        assert_same(result, expected, 1e-5)


def test_names_and_fragments_that_come_twice(tmp_path):
    fragment = "fragment f(a: tensor<scalar>) -> (b: tensor<scalar>) {{ b = a * {}; }}"
    text = f"""version 1.0; extension tract_registry tract_core;
    {fragment.format(2.0)} {fragment.format(3.0)}
    graph g(x) -> (y) {{ x = external(shape = [2]); y = f(x); y = f(y); }}"""
    path = write_folder(tmp_path, {"graph.nnef": text})
    assert_same([sprat.load(path).run(noise(2))["y"]], run_tract(path, [noise(2)]))

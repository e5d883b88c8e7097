"""If, Loop, Scan, sequences and optionals."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import sprat
from helpers import assert_same, check, make_graph, make_model, node, run_onnxruntime, run_sprat

X = np.arange(6, dtype=np.float32).reshape(2, 3)
YES, NO = np.array(True), np.array(False)
ANY = (np.float32, None)
LOOP_INPUTS = {"i": (np.int64, []), "go": (bool, [])}


def fails(model, feeds, message):
    for plain in (True, False):
        with pytest.raises(sprat.Error, match=message):
            run_sprat(model, feeds, plain=plain)


def branches(then_nodes, else_nodes):
    return {"then_branch": make_graph(then_nodes, {}), "else_branch": make_graph(else_nodes, {})}


def test_nested_branches_capture_different_values():
    inner = node("If", "d", "z", **branches(node("Add", "a w", "p"), node("Mul", "x a", "q")))
    nodes = [node("Neg", "x", "a"), node("If", "c", **branches(inner, node("Abs", "b", "r")))]
    model = make_model(nodes, {"x": X, "b": X, "c": YES, "d": YES}, constants={"w": X + 1})
    for c, d, expected in [(YES, YES, X * 0 + 1), (YES, NO, -X * X), (NO, YES, 3 * X)]:
        check(model, {"x": X, "b": -3 * X, "c": c, "d": d}, [expected])


def test_a_branch_may_give_an_outer_value():
    sides = {"then_branch": make_graph([], {}, "x"), "else_branch": make_graph([], {}, "w")}
    model = make_model(node("If", "c", **sides), {"x": X, "c": YES[None]}, constants={"w": X[0]})
    check(model, {"x": X, "c": YES[None]}, [X])
    check(model, {"x": X, "c": NO[None]}, [X[0]])


# A core operator's shape rule refuses the first, and the importer the second.
with_misfits = pytest.mark.parametrize(
    "misfit",
    [
        lambda x: node("MatMul", [x, x], "misfit"),
        lambda x: node("DepthToSpace", x, "misfit", blocksize=1),
    ],
)


@with_misfits
@pytest.mark.parametrize("bad", [True, False])
def test_a_branch_that_does_not_fit_fails_only_if_taken(bad, misfit):
    sides = [misfit("x"), node("Neg", "x", "q")]
    choice = node("If", "c", **branches(*(sides if bad else sides[::-1])))
    model = make_model(choice, {"x": X, "c": YES})
    check(model, {"x": X, "c": np.array(not bad)}, [-X])
    fails(model, {"x": X, "c": np.array(bad)}, "misfit")
    check(make_model(choice, {"x": X}, constants={"c": not bad}), {"x": X}, [-X])


def loop_model(body_nodes, outputs="go next", carried=X, inputs="n _ x", **more):
    body = make_graph(body_nodes, {**LOOP_INPUTS, "last": carried}, outputs)
    names = ["y", "rows"][: len(body.output) - 1]
    nodes = [node("Loop", inputs, names, body=body), node("Shape", "y", "shape")]
    return make_model(nodes, {"n": np.array(0), "x": X}, [*names, "shape"], **more)


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_carried_value_may_grow_whatever_the_body_declares(trips):
    model = loop_model([node("Concat", "last x", "next", axis=1)])
    expected = np.tile(X, (1, trips + 1))
    check(model, {"n": np.array(trips), "x": X}, [expected, np.array(expected.shape)])


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_carried_value_may_change_rank(trips):
    model = loop_model([node("Unsqueeze", "last zero", "next")], constants={"zero": [0]})
    expected = X.reshape((1,) * trips + X.shape)
    check(model, {"n": np.array(trips), "x": X}, [expected, np.array(expected.shape)])


@pytest.mark.parametrize("trips", [0, 1, 2, 3])
def test_a_carried_value_may_swap_its_sizes(trips):
    nodes = [node("Transpose", "last", "next"), node("Shape", "last", "row")]
    shapes = np.array([[2, 3], [3, 2]] * 2)
    expected = [X.T if trips % 2 else X, shapes[:trips], shapes[trips]]
    check(loop_model(nodes, "go next row"), {"n": np.array(trips), "x": X}, expected)


@with_misfits
def test_a_loop_that_never_runs_need_not_fit(misfit):
    model = loop_model([misfit("last")], "go misfit")
    check(model, {"n": np.array(0), "x": X}, [X, np.array(X.shape)])
    fails(model, {"n": np.array(1), "x": X}, "misfit")


@pytest.mark.parametrize("inputs", ["n _ x", "_ _ x"])
@pytest.mark.parametrize("trips", [0, 2, 9])
def test_the_body_ends_a_loop_that_has_no_condition_input(inputs, trips):
    nodes = [node("Add", "last x", "next"), node("Less", "i three", "more")]
    model = loop_model(nodes, "more next last", inputs=inputs, constants={"three": 3})
    check(model, {"n": np.array(trips), "x": X}, run_onnxruntime)


def test_a_while_loop():
    nodes = [node("Add", "last last", "next"), node("Less", "i n", "more")]
    model = loop_model(nodes, "more next last", inputs="_ yes x", constants={"yes": YES})
    expected = [X * 8, np.stack([X, X * 2, X * 4]), np.array(X.shape)]
    check(model, {"n": np.array(2), "x": X}, expected)


def test_a_counter_that_is_declared_as_a_vector():
    inputs = {"i": (np.int64, [1]), "go": (bool, [1])}
    body = make_graph(node("Concat", "i i", "row", axis=0), inputs, "go row")
    model = make_model(node("Loop", "n _", body=body), {"n": np.array([3])})
    check(model, {"n": np.array([3])}, [np.array([[0, 0], [1, 1], [2, 2]])])


def test_a_body_with_the_wrong_outputs():
    body = make_graph([], LOOP_INPUTS, "go")
    model = make_model(node("Loop", "n _", body=body), {"n": np.array(1)})
    fails(model, {"n": np.array(1)}, r"\(Loop\): body: it must have 2 outputs, but has 1")


SUMMING = make_graph(
    [node("Add", "sum row", "next"), node("Identity", "next", "out")],
    {"sum": ANY, "row": ANY},
    {"next": ANY, "out": ANY},
)


@pytest.mark.parametrize("in_axis", [0, 1, -1])
@pytest.mark.parametrize("out_axis", [0, 2, -2])
@pytest.mark.parametrize("directions", [(0, 0), (1, 0), (0, 1)])
def test_scan_axes_and_directions(in_axis, out_axis, directions):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    rows = np.moveaxis(x, in_axis, 0)[:: -1 if directions[0] else 1]
    sums = rows.cumsum(0)
    scan = node(
        "Scan",
        "first x",
        "total y",
        body=SUMMING,
        num_scan_inputs=1,
        scan_input_axes=[in_axis],
        scan_output_axes=[out_axis],
        scan_input_directions=directions[:1],
        scan_output_directions=directions[1:],
    )
    feeds = {"first": rows[0] * 0, "x": x}
    expected = [sums[-1], np.moveaxis(sums[:: -1 if directions[1] else 1], 0, out_axis)]
    check(make_model(scan, feeds), feeds, expected)


@pytest.mark.parametrize("direction", [0, 1])
def test_batched_scan_with_lengths(direction):
    x = np.arange(24, dtype=np.float32).reshape(3, 4, 2)
    feeds = {"lengths": np.array([4, 1, 2]), "first": x[:, 0].copy(), "x": x}
    body = make_graph(list(SUMMING.node), {"sum": x[0, 0], "row": x[0, 0]}, "next out")
    scan = node(
        "Scan", "lengths first x", "total y", body=body, num_scan_inputs=1, directions=[direction]
    )
    model = make_model(scan, feeds, opset=8)
    check(model, feeds, run_onnxruntime)
    fails(model, {**feeds, "lengths": np.array([4, 5, 2])}, "out of range")


PIECES = [X, X[:1], X.T]


@pytest.mark.parametrize("position", range(-4, 5))
@pytest.mark.parametrize("op", ["SequenceAt", "SequenceErase", "SequenceInsert"])
def test_positions_in_a_sequence(op, position):
    inserts = op == "SequenceInsert"
    feeds = {"s": PIECES, "x": X + 1, "p": np.array(position, np.int32)}
    model = make_model(node(op, "s x p" if inserts else "s p"), feeds)
    if not -3 <= position < 3 + inserts:
        fails(model, feeds, "outside|out of range")
        return
    expected = list(PIECES)
    if inserts:
        expected.insert(position, X + 1)
    else:
        taken = expected.pop(position)
    check(model, feeds, [taken if op == "SequenceAt" else expected])


@pytest.mark.parametrize("position", [0, 1, -1, 5])
@pytest.mark.parametrize(
    ("split", "keep", "ends"), [(None, 0, 5), (None, 1, 5), (2, 0, [2, 4]), ([1, 0, 4], 1, [1, 1])]
)
@pytest.mark.parametrize("constant", [False, True])
def test_an_item_of_a_split(split, keep, ends, position, constant):
    x = np.arange(10, dtype=np.float32).reshape(2, 5)
    given = {"p": np.array(position)} | ({} if split is None else {"split": np.array(split)})
    nodes = [
        node("SplitToSequence", "x" if split is None else "x split", "s", axis=-1, keepdims=keep),
        node("SequenceAt", "s p"),
    ]
    feeds = {"x": x} | ({} if constant else given)
    model = make_model(nodes, feeds, constants=given if constant else None)
    if position == 5:
        fails(model, feeds, "outside|out of range")
        return
    pieces = np.split(x, ends, 1)
    check(model, feeds, [pieces[position] if split or keep else x[:, position]])


def test_shapes_are_known_through_sequences_that_can_be_traced():
    nodes = [
        node("SequenceEmpty", "", "empty"),
        node("SequenceInsert", "empty x", "one"),
        node("Neg", "x", "n"),
        node("SequenceInsert", "one n", "two"),
        node("ConcatFromSequence", "two", "stack", axis=-1, new_axis=1),
        node("SplitToSequence", "stack", "rows", keepdims=0),
        node("SequenceAt", "rows last", "row"),
        node("SequenceConstruct", "x row x", "three"),
        node("SequenceAt", "three middle"),
    ]
    model = make_model(nodes, {"x": X}, constants={"last": -1, "middle": 1})
    assert tuple(sprat.load(model.SerializeToString()).outputs[0].shape) == (3, 2)
    check(model, {"x": X}, [np.stack([X, -X], -1)[-1]])


def test_a_sequence_keeps_one_type():
    feeds = {"s": PIECES, "x": np.array([1])}
    fails(make_model(node("SequenceInsert", "s x"), feeds), feeds, "cannot hold int64")


@pytest.mark.parametrize("items", [[], PIECES])
def test_sequence_map(items):
    body = make_graph(
        [node("Mul", "item k", "p"), node("Add", "p outer", "q")], {"item": ANY, "k": ANY}
    )
    feeds = {"s": items, "scale": np.array(2, np.float32), "outer": np.array(1, np.float32)}
    model = make_model(node("SequenceMap", "s scale", body=body), {**feeds, "s": PIECES})
    check(model, feeds, [[2 * item + 1 for item in items]])


def test_an_optional_meets_a_plain_value():
    tensor = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    sides = branches(node("OptionalGetElement", "o", "p"), node("Optional", "", "q", type=tensor))
    nodes = [node("OptionalHasElement", "o", "c"), node("If", "c", **sides)]
    model = make_model(nodes, {"o": helper.make_optional_type_proto(tensor)})
    check(model, {"o": X}, [X])
    check(model, {"o": None}, [None])


@pytest.mark.parametrize("axis", [0, 1])
def test_a_loop_appends_to_what_it_still_reads(axis):
    """The appended row depends on all the earlier ones, and so do the other outputs."""
    ports = {"i": (np.int64, []), "go": (bool, []), "a": (np.float32, [None, None])}
    ports["previous"] = ports["a"]
    nodes = [
        node("ReduceMean", "a axes", "mean"),
        node("Sin", "mean", "row"),
        node("Concat", "a row", "b", axis=axis),
        node("Neg", "a", "kept"),
        node("ReduceSum", "previous", "total", keepdims=0),
        node("Identity", "go", "more"),
    ]
    loop = node(
        "Loop", "n _ x x", "y last totals", body=make_graph(nodes, ports, "more b kept total")
    )
    x = np.float32([[1, 2], [3, 5]])
    y, last, totals = x, x, []
    for _ in range(100):
        totals.append(last.sum())
        y, last = np.concatenate([y, np.sin(y.mean(axis, keepdims=True))], axis), -y
    proto = make_model(loop, {"x": x}, None, {"n": 100, "axes": [axis]})
    state = sprat.load(proto.SerializeToString()).state()
    for _ in range(2):
        assert_same(list(state.run(x).values()), [y, last, np.float32(totals)])


@pytest.mark.parametrize("hands_on", [True, False])
def test_a_loop_copies_only_what_changes_and_the_profile_shows_it(hands_on):
    nodes = [
        node("Identity", "c", "c2"),
        node("Identity", "a" if hands_on else "b", "a2"),
        node("Identity", "b" if hands_on else "a", "b2"),
    ]
    x = np.arange(1000, dtype=np.float32)
    body = make_graph(nodes, {"i": (np.int64, []), "c": (bool, []), "a": x, "b": x}, "c2 a2 b2")
    feeds = {"n": np.array(101), "x": x, "z": -x}
    proto = make_model(node("Loop", "n _ x z", "y w", body=body), feeds)
    check(proto, feeds, [x, -x] if hands_on else [-x, x])
    copied = sum(step.bytes for step in sprat.load(proto.SerializeToString()).profile(feeds))
    assert (copied < 10 * x.nbytes) if hands_on else (copied > 200 * x.nbytes)

"""What a profile's settings mean. The expected values follow Vespa's source."""

import numpy as np
import pytest

import sprat
from command import call_json
from sprat import Batch, RankProfile

FIELDS = """document d {
    field new type bool {}
    field brand type string {}
    field year type int {}
    field v type tensor<float>(x[2]) {}
}"""


def score(settings, expression, **query):
    text = f"rank-profile p {{\n{settings}\n first-phase {{ expression: {expression} }} }}"
    return RankProfile(text).rank(query, {"id": [0]}).scores.item()


# ---- Defaults and unset fields ----


@pytest.mark.parametrize(
    "settings",
    [
        *(
            f"inputs {{ {name} {kind}:{gap}2.5 }}"
            for name in ("w", "query(w)", "query( w )")
            for kind, gap in (("", ""), ("double", " "), ("float", " "), ("long", "\n"))
        ),
        "inputs { u: 1 v float w long: 2.5 x: 3 }",
        "rank-properties { query(w): 2.5 }",
        'rank-properties { "query(w)": "25e-1" }',
        "rank-properties { a.b: linear(1, 0)\n $w: 2.5 }",
        "inputs { query(w) double }\n rank-properties { $w: 2.5 }",
        "rank-properties { query(w): 2.5 }\n inputs { query(w) float }",
        "rank-properties { query(w): 2.5 }\n inputs { query(w) double: 7 }",
        "inputs { query(w) double: 2.5 }\n rank-properties { $w: 7 }",
        "rank-properties { query(w): 2.5\n $w: 7 }",
        "strict: true inputs { w: 2.5 }",
    ],
)
def test_defaults(settings):
    assert score(settings, "query(w)") == 2.5
    assert score(settings, "query(w)", w=4) == 4


def test_defaults_of_other_types():
    assert score('inputs { s string: "a" }', 'query(s) == "a"') == 1
    assert score("inputs { s string }\n rank-properties { query(s): a }", 'query(s) == "a"') == 1
    tensor = 'inputs { t tensor(x[2]) }\n rank-properties { query(t): "[1,2]" }'
    assert score(tensor, "sum(query(t))") == 3
    assert score("constants { c float: 2\n d long: 3 }", "constant(c) * d") == 6
    # The cells come in the order of the sorted dimensions.
    assert score("inputs { t tensor(y[2],x[2]): [[1,2],[3,4]] }", "query(t){x:0,y:1}") == 2


def test_unset_fields(tmp_path):
    text = f"""schema d {{ {FIELDS} rank-profile p {{
        function blank() {{ expression: attribute(brand) == "" }}
        first-phase {{ expression: 0 }}
        match-features: attribute(new) blank attribute(year) attribute(v)
    }} }}"""
    columns = {"new": [True, None], "brand": ["a", None], "year": [1, None], "v": [[1, 2], None]}
    spellings = {"new": Batch.stack(columns["new"]), "brand": [b"a", b""]}
    for others in ({}, spellings, {"new": np.array([1, np.nan]), "brand": ["a", np.nan]}):
        features = RankProfile(text).rank({}, columns | others).features
        assert features["attribute(new)"].tolist() == [1, 0]
        assert features["blank"].tolist() == [0, 1]
        assert np.isnan(features["attribute(year)"][1])
        assert features["attribute(v)"].to_numpy().tolist() == [[1, 2], [0, 0]]
    (tmp_path / "d.sd").write_text(text)
    feed = b'{"new": true, "brand": "a", "year": 1, "v": [1, 2]}\n{}'
    unset = call_json("rank", tmp_path / "d.sd", "-", input=feed)["hits"][1]["features"]
    assert (unset["attribute(new)"], unset["blank"]) == (0, 1)
    declared = """rank-profile p {
        inputs { attribute(new) bool }
        first-phase { expression: attribute(new) }
    }"""
    assert RankProfile(declared).rank({}, {"new": [None]}).scores.tolist() == [0]


def test_a_profile_in_the_folder_of_its_schema(tmp_path):
    (tmp_path / "schemas/d").mkdir(parents=True)
    (tmp_path / "schemas/two.expression").write_text("2")
    (tmp_path / "schemas/d.sd").write_text(
        "schema d {" + FIELDS + "rank-profile default { function f() { expression: file: two } } }"
    )
    (tmp_path / "schemas/d/p.profile").write_text(
        "rank-profile p inherits default { first-phase { expression: f + attribute(new) } }"
    )
    profile = RankProfile.load(tmp_path / "schemas/d/p.profile")
    assert profile.rank({}, {"new": [None, True]}).scores.tolist() == [3, 2]


# ---- Inheritance ----

PARENTS = """
    rank-profile base { function unit() { expression: 1 } }
    rank-profile a inherits base {
        inputs { query(shared) double: 5 \n query(u): 2 }
        function f() { expression: unit * query(u) }
        first-phase { expression: attribute(x) * f }
        match-features: f
        match-features: unit
        summary-features: firstPhase
    }
    rank-profile b inherits base {
        inputs { shared float: 5.0 }
        constants { c: 100 }
        rank-properties { query(v): 3 }
        function g() { expression: constant(c) * query(v) + query(shared) }
        second-phase { expression: firstPhase + g }
        match-features: g
    }"""


@pytest.mark.parametrize("parents", ["a, b", "b, a"])
@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ("match-features inherits a, b { attribute(x) }", {"f", "unit", "g", "attribute(x)"}),
        ("match-features inherits a {}", {"f", "unit"}),
        ("match-features inherits b { g f }", {"f", "g"}),
        ("match-features {}", set()),
    ],
)
def test_several_parents(parents, features, expected):
    profile = RankProfile(f"{PARENTS} rank-profile p inherits {parents} {{ {features} }}", "p")
    hits = profile.rank({}, {"x": [1, 2]})
    assert hits.scores.tolist() == [309, 307]
    assert set(hits.features) == expected | {"firstPhase"}


@pytest.mark.parametrize(
    "setting",
    [
        "function f() { expression: @ }",
        "constants { c: @ }",
        "inputs { query(w) double: @ }",
        "rank-properties { query(w): @ }",
        "onnx-model m { file: m@.onnx }",
        "second-phase { expression: @ }",
        "second-phase { rerank-count: @ }",
        "first-phase { rank-score-drop-limit: @ }",
        "summary-features { attribute(a@) }",
    ],
)
def test_parents_that_differ(setting):
    def profiles(second, own):
        a, b, own = (setting.replace("@", n) if n else "" for n in ("1", second, own))
        parents = f"rank-profile a {{ {a} }} rank-profile b {{ {b} }}"
        return f"{parents} rank-profile p inherits a, b {{ {own} }}"

    with pytest.raises(sprat.Error, match=r"from both 'a' and 'b'|from several profiles"):
        RankProfile(profiles("2", None), "p")
    RankProfile(profiles("1", None), "p")
    RankProfile(profiles("2", "3"), "p")


def test_a_schemas_constant_overrides_an_inherited_one(tmp_path):
    (tmp_path / "c.json").write_text("[2]")
    text = """schema d {
        rank-profile a {
            constants { c tensor(x[1]): [1] }
            first-phase { expression: sum(constant(c)) }
        }
        rank-profile b inherits a {}
        constant c { file: c.json \n type: tensor(x[1]) }
    }"""
    for name, expected in (("a", 1), ("b", 2)):
        assert RankProfile(text, name, folder=tmp_path).rank({}, {"id": [0]}).scores == expected


# ---- Phases ----


def ranked(settings, top=None, **columns):
    text = f"rank-profile p {{ first-phase {{ expression: attribute(a) }} {settings} }}"
    return RankProfile(text).rank({}, columns, top)


@pytest.mark.parametrize("phase", ["second-phase", "global-phase"])
@pytest.mark.parametrize(
    ("later", "limit", "expected"),
    [
        ([4, 3], None, [4, 3, 2, 0]),
        ([4, 3], 0, [4, 3, 2]),
        ([4, 3], 3, [4]),
        ([0.5, 0.25], None, [0.5, 0.25, -0.75, -2.75]),
        ([900, 300], None, [900, 300, 200, 0]),
        ([np.inf, 3], None, [np.inf, 3, -97, -297]),
        ([4, np.nan], None, [4, -np.inf, -np.inf, -np.inf]),
    ],
)
def test_skipped_hits_are_rescaled(phase, later, limit, expected):
    drop = "" if limit is None else f"rank-score-drop-limit: {limit}"
    settings = f"{phase} {{ expression: attribute(b) \n rerank-count: 2 {drop} }}"
    hits = ranked(settings, a=[400, 300, 200, 0], b=[*later, 7, 7])
    assert hits.scores.tolist() == pytest.approx(expected)
    assert hits.indices.tolist() == list(range(len(expected)))


def test_earlier_scores_of_skipped_hits():
    settings = """second-phase { expression: firstPhase / 100 + 1 \n rerank-count: 1 }
        match-features: firstPhase secondPhase relevanceScore"""
    features = ranked(settings, a=[400, 300, np.inf]).features
    assert features["firstPhase"].tolist() == [400, 300, np.inf]
    assert features["secondPhase"].tolist() == [5, 4, np.inf]
    assert features["relevanceScore"].tolist() == [5, -95, -np.inf]


def test_keep_rank_count_gives_way():
    keep, a = "first-phase { keep-rank-count: 2 }", np.arange(9)
    assert len(ranked(keep, a=a).indices) == 2
    assert len(ranked(keep, top=5, a=a).indices) == 5
    later = keep + " second-phase { expression: -firstPhase \n rerank-count: 4 }"
    assert ranked(later, top=1, a=a).indices.tolist() == [5]


def test_a_global_phase_is_not_grouped_by_guess():
    assert ranked("second-phase { expression: firstPhase * 7 % 4 }", a=[2]).scores == 2
    assert ranked("global-phase { expression: firstPhase * (7 % 4) }", a=[2]).scores == 6
    with pytest.raises(sprat.Error, match="add parentheses"):
        ranked("global-phase { expression: firstPhase * 7 % 4 }", a=[2])


# ---- Unknown words ----


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("inputs { query(w) int: 2 }", "'int' is neither"),
        ("inputs { w flaot }", "'flaot' is neither"),
        ("inputs { w double precision: 2 }", "'precision' is neither"),
        ("inputs { w: 2f }", "'f' is neither"),
        ("inputs { w tensr(x[1]): [2] }", "'tensr"),
        ("inputs { qeury(w) double: 2 }", "'qeury"),
        ('inputs { w double: "2" }', "takes no quotes"),
        ("inputs { w: 1 \n w: 2 }", r"query\(w\) is set twice"),
        ("constants { query(w): 2 }", "a constant's name"),
        ("constants { c int: 2 }", "or a type"),
        ("rank-properties { query(w): two }", "must be a number"),
        ("rank-properties { a.b: 1 query(w): 2 }", "a line of its own"),
        ("rank-properties { vespa.hitcollector.heapsize: 2 }", "write the setting itself"),
        ("first-phase { rerank-count: 2 }", "'rerank-count' is not a setting of first-phase"),
        ("second-phase { keep-rank-count: 2 }", "not a setting of second-phase"),
        ("second-phase { total-expression: 2 }", "not a setting of second-phase"),
        ("second-phase { expression: query(w, 2) }", r"write query\(name\)"),
        ('second-phase { expression: query("w") }', r"write query\(name\)"),
        ("second-phase { expression: query(w).size }", r"write query\(name\)"),
        ("second-phase { expression: file: f + 2 }", "unexpected text"),
        ("global-phase { expression: secondPhase }", "needs a second-phase"),
        ("function f() { expression: 1 } function f() { expression: 2 }", "set twice"),
        ("match-features inherits other { firstPhase }", "'other' is not among"),
        ("match-phase { diversity { attribute: a } }", "'diversity' is not a setting"),
        ("strict: true false", "'false' is not a setting"),
        ("onnx-model m { gpu-devices: 1 }", "'gpu-devices' is not a setting"),
    ],
)
def test_unknown_words_in_a_profile(settings, message):
    with pytest.raises(sprat.Error, match=message):
        score(settings, "0")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("schema d { rank-profil p {} }", "'rank-profil' is not a setting of a schema"),
        ("schema d { document d { feild a type bool {} } }", "'feild'"),
        ("schema d extends e {}", "expected '{'"),
        ("rank-profile p {} rank-profile p {}", "two rank profiles 'p'"),
        ("schema d inherits e { rank-profile p inherits default {} }", "is not read"),
    ],
)
def test_unknown_words_in_a_schema(text, message):
    with pytest.raises(sprat.Error, match=message):
        RankProfile(text)


def test_settings_of_matching_have_no_effect():
    settings = """match-phase { attribute: a \n max-hits: 1 \n order: ascending }
        rank title: filter
        rank body { filter-threshold: 0.1 }
        weight title: 200
        weakand { stopword-limit: 0.6 }
        rank-features: a b(c)
        ignore-default-rank-features
        num-threads-per-search: 1 constants { c: 2 }"""
    assert score(settings, "constant(c)") == 2

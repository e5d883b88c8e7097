"""Rank profiles, and the commands `eval` and `rank`."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest

import sprat
from command import call, call_json, failure
from helpers import make_model, node
from sprat import Batch, RankProfile, Tensor

SCHEMA = """
# A comment with a { in it, and an apostrophe: it's fine.
schema doc {
    document doc {
        field title type string {
            indexing: index | summary
        }
        field tags type array<string> { indexing: attribute }
        field year type int { indexing: attribute }
        field embedding type tensor<float>(x[2]) {
            attribute { distance-metric: angular }
        }
        field terms type tensor<bfloat16>(term{}) {}
    }
    fieldset default { fields: title }
    constant bias {
        file: constants/bias.json
        type: tensor<float>(x[2])
    }

    rank-profile base {
        inputs {
            query(q) tensor<float>(x[2])
            query(alpha) double: 0.5
            query(weights) tensor<float>(term{}): {fish: 2}
        }
        constants { scale: 10 }
        function inline dot(a, b) { expression: sum(a * b) }
        function closeness() {
            expression {
                dot(query(q) + constant(bias), # shifted
                    attribute(embedding))
            }
        }
        function boost() { expression: 0 }
        first-phase { expression: closeness + boost }
        match-features: closeness
        num-threads-per-search: 1
    }

    rank-profile hybrid inherits base {
        function boost() { expression: query(alpha) * bm25(title) }
        function matches() { expression: query(weights) * attribute(terms) }
        second-phase {
            rerank-count: 2
            expression: constant(scale) * sum(matches) - firstPhase + (attribute(title) == "sprat")
        }
        match-features inherits base { matches bm25( title ) }
        summary-features { rankingExpression(boost) firstPhase }
    }
}
"""
DOCUMENTS = [
    {"title": "herring", "embedding": [1, 0], "terms": {"fish": 1}, "bm25(title)": 0},
    {"title": "sprat", "embedding": [0, 1], "terms": {"fish": 0.5, "small": 1}, "bm25(title)": 8},
    {"title": "whale", "embedding": [4, 1], "terms": None, "bm25(title)": 1},
]
COLUMNS = {name: [document[name] for document in DOCUMENTS] for name in DOCUMENTS[0]}


@pytest.fixture
def schema(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("app/schemas/doc", "app/constants"):
        Path(folder).mkdir(parents=True)
    Path("app/constants/bias.json").write_text('{"values": [0, 1]}')
    Path("app/schemas/doc.sd").write_text(SCHEMA)
    Path("docs.jsonl").write_text(
        "".join(json.dumps({"id": d["title"], "fields": d}) + "\n" for d in DOCUMENTS)
    )
    return "app/schemas/doc.sd"


def test_a_profile_from_its_schema(schema):
    profile = RankProfile.load(schema, "hybrid")
    assert profile.inputs["attribute(terms)"] == "tensor<bfloat16>(term{})"
    hits = profile.rank({"q": [2, 0]}, COLUMNS | {"unused": object()})
    assert hits.indices.tolist() == [1, 2, 0]
    assert hits.scores.tolist() == pytest.approx([10 - 5 + 1, -9.5, -9.5 - 3 * 15.5 / 4.5])
    assert hits.features["closeness"].tolist() == [1, 9, 2]
    assert hits.features["boost"].tolist() == [4, 0.5, 0]
    assert hits.features["firstPhase"].tolist() == [5, 9.5, 2]
    assert hits.features["bm25(title)"].tolist() == [8, 1, 0]
    assert [t.cells() for t in hits.features["matches"]] == [{("fish",): 1}, {}, {("fish",): 2}]
    hits = profile.rank({"query(q)": np.array([2, 0]), "alpha": 0, "weights": {}}, COLUMNS, top=1)
    assert (hits.indices.tolist(), hits.scores.tolist()) == ([0], [-2])
    assert RankProfile.load(schema, "base").rank({}, COLUMNS).scores.tolist() == [1, 1, 0]


def test_a_profile_in_a_file_of_its_own(schema):
    Path("app/schemas/doc/new.profile").write_text(
        "rank-profile new inherits base, default {\r\n first-phase { expression: file: year }\r\n}"
    )
    Path("app/schemas/year.expression").write_text("attribute(year)")
    hits = RankProfile.load(schema, "new").rank({}, COLUMNS | {"year": [1, None, 3]})
    assert hits.scores.tolist() == [3, 1, -np.inf]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_line_endings(ending):
    text = "\ufeff# A comment\nrank-profile p { first-phase {\nexpression: 2 # two\n} }"
    assert RankProfile(text.replace("\n", ending)).rank({}, {"id": ["a"]}).scores.tolist() == [2]


def test_rank_properties_give_the_query_its_defaults():
    profile = RankProfile(
        """rank-profile p {
            rank-properties {
                query(a): "2.5"
                bm25(title).k1: 1.2
                $b: -3
                nativeRank.useTableNormalization: "false" }
            first-phase { expression: query(a) * 10 + query(b) }
        }"""
    )
    assert profile.rank({}, {"id": [0]}).scores.tolist() == [22]
    assert profile.rank({"b": 1}, {"id": [0]}).scores.tolist() == [26]


def ranked(settings, top=None, **columns):
    hits = RankProfile(f"rank-profile p {{ {settings} }}").rank({}, columns, top)
    return hits.indices.tolist(), hits.scores.tolist()


@pytest.mark.parametrize("top", [1, 7, 30, 100, None])
def test_phases_against_sorting(top):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(50, size=(3, 1000))
    settings = """
        first-phase { expression: attribute(a) \n rank-score-drop-limit: 3 }
        second-phase { expression: attribute(b) \n rerank-count: 40 rank-score-drop-limit: -200 }
        global-phase { expression: attribute(c) + relevanceScore - 60 \n rerank-count: 20 }"""
    order = sorted(np.flatnonzero(a > 3), key=lambda i: -a[i])
    scores = a.astype(float)

    def rerank(count, new):
        old = scores[order[:count]]
        if old.min() > new.min():
            scale = max(np.ptp(new), 1) / max(np.ptp(old), 1)
            scores[order[count:]] = scores[order[count:]] * scale + new.min() - old.min() * scale
        scores[order[:count]] = new
        order.sort(key=lambda i: -scores[i])

    rerank(40, b[order[:40]])
    order = [i for i in order if scores[i] > -200]
    rerank(20, c[order[:20]] + scores[order[:20]] - 60)
    indices, found = ranked(settings, top, a=a, b=b, c=c)
    assert (indices, found) == (order[:top], pytest.approx(scores[order[:top]]))
    assert ranked(settings, top, a=a[:0], b=b[:0], c=c[:0]) == ([], [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("normalize_linear(attribute(a))", [0, 1, 0.25]),
        ("normalize_linear(firstPhase)", [0.5] * 3),
        ("reciprocal_rank(negated, 1)", [1 / 2, 1 / 4, 1 / 3]),
        (
            "reciprocal_rank_fusion(negated, attribute(a))",
            [1 / 61 + 1 / 63, 1 / 61 + 1 / 63, 2 / 62],
        ),
    ],
)
def test_normalisers(text, expected):
    settings = f"""function negated() {{ expression: -attribute(a) }}
        first-phase {{ expression: 1 }} global-phase {{ expression: {text} }}"""
    indices, scores = ranked(settings, a=[2, 10, 4])
    assert scores == pytest.approx([expected[i] for i in indices])
    assert scores == sorted(scores, reverse=True)


def test_a_model_runs_on_batches_without_padding(tmp_path):
    rng = np.random.default_rng(0)
    table = rng.standard_normal((128, 1), "f")
    ports = dict.fromkeys(["input_ids", "attention_mask"], (np.int64, ["batch", "length"]))
    nodes = [
        node("Gather", "table input_ids", "vectors"),
        node("Cast", "attention_mask", "mask", to=1),
        node("Unsqueeze", "mask one", "row"),
        node("MatMul", "row vectors", "total"),
        node("Squeeze", "total one", "logits"),
        # A model that mixes its items must get them one at a time.
        node("Softmax", "logits", "mixed", axis=0),
    ]
    for output in ("logits", "mixed"):
        onnx.save(
            make_model(nodes, ports, output, {"table": table, "one": [1]}),
            tmp_path / f"{output}.onnx",
        )
        (tmp_path / f"{output}.profile").write_text(f"""rank-profile p {{
            inputs {{ query(tokens) tensor<float>(d0[4]) attribute(tokens) tensor<float>(d0[40]) }}
            onnx-model m {{
                file: {output}.onnx
                input input_ids: tokenInputIds(64, query(tokens), attribute(tokens))
                output {output}: score
            }}
            function attention_mask() {{
                expression: tokenAttentionMask(64, query(tokens), attribute(tokens))
            }}
            first-phase {{ expression: onnx(m).score{{d0:0,d1:0}} }}
            second-phase {{ expression: sum(onnx(m)) }}
        }}""")
    tokens = rng.integers(1, 100, (150, 40)) * (np.arange(40) < rng.integers(41, size=(150, 1)))
    expected = (table[tokens, 0] * (tokens > 0)).sum(1) + table[[101, 5, 6, 102, 102]].sum()
    for name, scores in (("logits", expected), ("mixed", np.ones(150))):
        for plain in (False, True):
            profile = RankProfile.load(tmp_path / f"{name}.profile", plain=plain)
            hits = profile.rank({"tokens": [5, 6, 0, 0]}, {"tokens": tokens})
            assert hits.scores == pytest.approx(scores[hits.indices], abs=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is no rank profile"),
        ("rank-profile a {} rank-profile b {}", "name one of the rank profiles: a, b"),
        ("rank-profile a inherits b {}", "column 25: there is no rank profile 'b'"),
        (
            "rank-profile default inherits b {} rank-profile b inherits default {}",
            "inherits itself",
        ),
        ("rank-profile a {\n frist-phase {} }", "line 2, column 2: 'frist-phase' is not a setting"),
        (
            "rank-profile a {\n first-phase { expression: 1 + } }",
            "line 2, column 32: expected a number",
        ),
        ("rank-profile a { first-phase { expression: 1 }", "column 16: this '{' is not closed"),
        ("rank-profile a { second-phase { rerank-count: 1.5 } }", "a whole number"),
        (
            "rank-profile a { first-phase { expression: constant(c) } }",
            "constant.c. is not declared",
        ),
        ("rank-profile a { first-phase { expression: onnx(m) } }", "no onnx-model 'm'"),
        ("rank-profile a { constants { c tensor(x[1]): file: no.json } }", "no.json"),
        ("select * from doc", "expected 'schema' or 'rank-profile'"),
    ],
)
def test_bad_profiles(text, message):
    with pytest.raises(sprat.Error, match=message):
        RankProfile(text)


def test_a_profile_cut_anywhere_is_refused(schema):
    for size in range(len(SCHEMA.rstrip())):
        with pytest.raises(sprat.Error):
            RankProfile(SCHEMA[:size], "hybrid")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            "first-phase { expression: bm25(text) }",
            "first-phase: line 1, .*no column or function 'bm25",
        ),
        (
            "first-phase { expression: range(x[2]) }",
            r"a score must be a scalar, not tensor\(x\[2\]\)",
        ),
        ("first-phase { expression: firstPhase }", "not known before its phase ends"),
        (
            "first-phase { expression: reciprocal_rank(attribute(a)) }",
            "belongs in the global phase",
        ),
        (
            "function f() { expression: reciprocal_rank(f) } first-phase { expression: 1 } "
            "global-phase { expression: f }",
            "depends on itself",
        ),
    ],
)
def test_bad_phases(settings, message):
    with pytest.raises(sprat.Error, match=message):
        ranked(settings, a=[1, 2])


@pytest.mark.parametrize(
    ("query", "columns", "message"),
    [
        ({"alpah": 1}, {}, r"query\(alpha\)"),
        ({"q": [1, 2, 3]}, {}, "'q': rows of"),
        ({}, {"embedding": [[1, 2], [1], [1, 2]]}, "'embedding': document 1"),
        (
            {},
            {"terms": [None, None, Tensor.parse("1")]},
            "'terms': document 2: expected tensor<bfloat16>",
        ),
        ({}, {"embedding": Batch.from_numpy([1, 2, 3])}, "expected tensor<float>"),
        ({}, {"bm25(title)": [1]}, "it has 1 documents"),
    ],
)
def test_bad_requests(schema, query, columns, message):
    with pytest.raises(sprat.Error, match=message):
        RankProfile.load(schema, "hybrid").rank(query, COLUMNS | columns)


def test_eval_command(schema):
    Path("d.TBF").write_bytes(Tensor.parse("tensor(k{}):{b:3,'\x1b':1}").to_binary())
    assert call("eval", "sum(q * d)", "q={{k:a}:1,{k:b}:2}", "d=@d.TBF").stdout == "6\n"
    assert "\x1b" not in call("eval", "d", "d=@d.TBF").stdout
    assert call_json("eval", "range(x[2])") == {"type": "tensor(x[2])", "values": [0, 1]}
    assert call("eval", "--", "-1/0").stdout == "-Infinity\n"
    assert "column 5" in failure("eval", "1 + * 2")
    assert "NAME=VALUE" in failure("eval", "x", "x", code=2)


def test_rank_command(schema):
    hits = call_json("rank", schema, "docs.jsonl", "-p", "hybrid", "q=[2,0]", "--top", 2)["hits"]
    assert [(hit["id"], hit["score"]) for hit in hits] == [("sprat", 6), ("whale", -9.5)]
    assert hits[0]["features"]["matches"]["cells"] == {"fish": 1}
    flat = b'\xef\xbb\xbf{"embedding": [1, 2], "text": []}\r\n\r\n{"embedding": {"values": [3, 4]}}'
    assert call("rank", schema, "-", "-p", "base", input=flat).stdout.split()[:3] == [
        "1",
        "4",
        "#1",
    ]
    assert call("rank", schema, "-", "-p", "base", input=b"").stdout == ""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"embedding": [1]}', "line 4: 'embedding': cannot read tensor<float>(x[2])"),
        ('{"bm25(title)": "0,5"}', "line 4: 'bm25(title)'"),
        ("[1]", "line 4: expected one JSON object"),
        ('{"id": ', "line 4"),
    ],
)
def test_rank_names_the_bad_document(schema, line, message):
    Path("docs.jsonl").write_text(Path("docs.jsonl").read_text() + line)
    assert message in failure("rank", schema, "docs.jsonl", "-p", "hybrid")


@pytest.mark.models
def test_the_example_reranks_as_onnxruntime_does():
    import onnxruntime

    from bench import zoo
    from bench.zoo import samples
    from examples import rerank

    path = zoo.model("cross-encoder")
    command = [sys.executable, rerank.__file__, path]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    session = onnxruntime.InferenceSession(path)
    hits = printed.splitlines()[3:8]
    assert len(hits) == 5
    for line in hits:
        (text,) = (t for t in rerank.passages() if textwrap.shorten(t, 82) == line[16:])
        feeds = samples.tokens("cross-encoder/ms-marco-MiniLM-L6-v2", [(rerank.QUESTION, text)])
        assert float(line[:6]) == pytest.approx(session.run(None, feeds)[0].item(), abs=0.006)

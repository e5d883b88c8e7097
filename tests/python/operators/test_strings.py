"""The operators on text."""

import re

import numpy as np
import pytest

import sprat
from helpers import check, make_model, node, run_onnxruntime, run_sprat

SENTENCES = ["Élan, vital; it's  a-b", "", "привет мир 東京 x1", "ab abab aab", " . "]


def strings(*items):
    return np.array(items, object)


def text_model(op, x, outputs="y", **attributes):
    domain = "com.microsoft" if op == "Tokenizer" else ""
    return make_model(node(op, "x", outputs, domain, **attributes), {"x": x})


def run(op, x, **attributes):
    return run_sprat(text_model(op, x, **attributes), {"x": x})[0].tolist()


def tokens(text, **attributes):
    return run("Tokenizer", strings(text), mark=0, mincharnum=1, pad_value="#", **attributes)[0]


def test_lower_case_is_pythons():
    words = ["ΚΌΣΜΟΣ", "Σ", "ΟΔΟΣ. ΟΔΟΣ'Α", "İSTANBUL", "ǅ Ⱥ ẞ", "", "Mixed ASCII [@`{]"]
    words += [chr(c) for c in (*range(1, 0x250), *range(0x370, 0x530), 0x10400)]
    assert run("StringNormalizer", strings(*words), case_change_action="LOWER") == [
        word.lower() for word in words
    ]


def test_upper_case_and_turkish():
    x = strings("grüßen é {z}", "iı", b"a\xffb")
    assert run("StringNormalizer", x, case_change_action="UPPER") == [
        "GRÜßEN É {Z}",
        "II",
        "A\udcffB",
    ]
    assert run("StringNormalizer", x, case_change_action="UPPER", locale="tr_TR")[1] == "İI"
    assert run("StringNormalizer", strings("İI"), case_change_action="LOWER", locale="tr") == ["iı"]


def test_stop_words():
    x = strings("Été", "rest", "été")
    assert run("StringNormalizer", x[None], stopwords=["ÉTÉ"]) == [["rest"]]
    assert run("StringNormalizer", x, stopwords=["été"], is_case_sensitive=1) == ["Été", "rest"]
    assert run("StringNormalizer", x, stopwords=["été", "REST"]) == [""]
    with pytest.raises(sprat.Error):
        run("StringNormalizer", np.stack([x, x]), stopwords=["rest"])


@pytest.mark.parametrize("delimiter", ["", " ", "ab", "é"])
@pytest.mark.parametrize("limit", [-1, 0, 2])
def test_split(delimiter, limit):
    x = strings(*SENTENCES, "a\tb\n c é")
    pieces = [s.split(delimiter, limit) if delimiter else s.strip().split(None, limit) for s in x]
    counts = np.array([len(row) for row in pieces])
    padded = np.array([row + [""] * (counts.max() - len(row)) for row in pieces], object)
    model = text_model("StringSplit", x, "y counts", delimiter=delimiter, maxsplit=limit)
    check(model, {"x": x}, [padded, counts])


@pytest.mark.parametrize(
    "how",
    [
        {"tokenexp": r"[a-zA-Z0-9_]+"},
        {"tokenexp": r"\pL+(?:'\pL+)?"},
        {"tokenexp": r"\w+"},
        {"tokenexp": r"a|ab|abab"},
        {"tokenexp": r"\S+", "mincharnum": 3},
        {"tokenexp": "."},
        {"separators": [""]},
        {"separators": [" ", "[,;]", r"\."]},
        {"separators": [" +", "b"], "mincharnum": 2},
    ],
)
@pytest.mark.parametrize("mark", [0, 1])
def test_tokenizer(how, mark):
    for x in (strings(*SENTENCES), strings(*SENTENCES[:4]).reshape(2, 2)):
        attributes = {"mark": mark, "mincharnum": 1, "pad_value": "#"} | how
        graph = {"x": x}, {"y": (object, None)}
        model = make_model(node("Tokenizer", "x", "y", "com.microsoft", **attributes), *graph)
        check(model, {"x": x}, run_onnxruntime)


def test_scikit_learns_own_token_pattern():
    pattern = r"(?u)\b\w\w+\b"
    for sentence in SENTENCES:
        assert tokens(sentence, tokenexp=pattern) == re.findall(pattern, sentence)


@pytest.mark.parametrize("pattern", ["a", "a|ab", "a+?", "b?", "(?i)A.", "", "a(b|$)", r"\pL\d?"])
def test_a_full_match_spans_the_text(pattern):
    x = strings("", "a", "ab", "aa", "ba", "a\n", "é1", "abc")
    check(text_model("RegexFullMatch", x, pattern=pattern), {"x": x}, run_onnxruntime)


RE2_TEXTS = strings(
    *["", "a", "A", "aa", "a\n", "\n", "\v", " ", "\0", "-", "5", "α", "\u0342", "\u0378", "\x01"],
    *["a{,2}", "a{01}", ":", "]", "a.", "\u0085"],
)


RE2_PATTERNS = r"""
    \s \S [^\s] [\Sa] \v [\va] (?m)a\n^ (?m)a$\n ^*a$? \b+a [:alpha:] [\d-z] []a] [[.a.]]
    a{,2} a{01} \12 \0 \x00 \p{Greek} \P{^Greek} \pC [^\pC] \PC (?i)\p{Lu} (?i:a)|\p{Lu}
    (?P<1st>a)+ \Qa.\E \Qa\E* \Qa. [\x{D800}-\x{DFFF}a] (?s). . (?U)a+ a{2,} [[:^alpha:]] \-"""


@pytest.mark.parametrize("pattern", [*RE2_PATTERNS.split(), "\0"])
def test_patterns_mean_what_they_do_to_re2(pattern):
    model = text_model("RegexFullMatch", RE2_TEXTS, pattern=pattern)
    check(model, {"x": RE2_TEXTS}, run_onnxruntime)


NOT_RE2 = r"""
    (*ACCEPT) a(*ACCEPT)b (*UCP)\w (*LIMIT_MATCH=1)a (*CRLF). (?C1)a (?R) (a)(?1) (?=a)a (?<!b)a
    (?>a) a++ a** (?x)a (?#note) \Ka \Ga \R \h \X \Z \e \x4 \8 a{1001} a{2,1} [b-a] [a \p{Nope} a)(b
    * (?i-) [[:nope:]] a\ """


@pytest.mark.parametrize("pattern", NOT_RE2.split())
def test_what_re2_lacks_is_refused(pattern):
    with pytest.raises(sprat.Error, match="is invalid"):
        run("RegexFullMatch", strings("a"), pattern=pattern)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"\C", "not supported"),
        (b"\xff", "not UTF-8"),
        ("(" * 201 + ")" * 201, "nested more than 200"),
        ("(abcdefghij){1000}", "too large"),
    ],
    ids=["byte", "bad text", "depth", "size"],
)
def test_limits_of_patterns(pattern, message):
    with pytest.raises(sprat.Error, match=message):
        run("RegexFullMatch", strings("a"), pattern=pattern)


def test_long_runs_under_nested_repeats():
    x = strings("a" * 3000 + "!", "a" * 3000)
    assert run("RegexFullMatch", x, pattern="(a+)+") == [False, True]
    assert tokens(x[0], tokenexp="(?:a|b)*[a-z]{2,}") == [x[1]]


def test_long_texts():
    assert len(tokens("lorem ipsum " * 50_000, tokenexp=r"[a-z]+(?:'s)?")) == 100_000
    assert run("RegexFullMatch", strings("ab" * 200_000), pattern="(a|b)*") == [True]


@pytest.mark.parametrize("pattern", ["(a|aa)+", "(a*)*", "(a|a?)+", "(.*a){12}"])
def test_patterns_that_backtrack_without_end_still_answer(pattern):
    x = strings("a" * 60 + "!", "a" * 60)
    assert run("RegexFullMatch", x, pattern=pattern) == [False, True]


def test_a_search_past_its_budget_is_stopped():
    with pytest.raises(sprat.Error, match="element 0.*too many steps"):
        tokens("a" * 30_000 + " @", tokenexp="(?:a|b)+@")


def test_a_timeout_ends_one_long_search():
    x = strings("a" * 1_000_000 + " @")
    model = text_model("Tokenizer", x, tokenexp="(?:a|b)+@" + "c?" * 2000)
    with pytest.raises(sprat.Error, match="timeout"):
        sprat.load(model.SerializeToString()).run({"x": x}, timeout=0.02)


def test_bad_patterns_and_text():
    with pytest.raises(sprat.Error, match="'a\\(' is invalid"):
        run("RegexFullMatch", strings("a"), pattern="a(")
    with pytest.raises(sprat.Error, match="back reference"):
        run("RegexFullMatch", strings("a"), pattern=r"(a)\1")
    for bad in (b"a\xff", b"a\xc3", b"a\xc0\x80", b"a\xed\xa0\x80", b"a\xf4\x90\x80\x80", b"a\x80"):
        with pytest.raises(sprat.Error, match="element 1: the text is not UTF-8 at byte 1"):
            run("RegexFullMatch", strings("", bad), pattern=".*")
    assert run("RegexFullMatch", strings("a\n", "", "a"), pattern="a?$") == [False, True, True]


@pytest.mark.parametrize("seed", range(24))
def test_random_ngrams(seed):
    random = np.random.default_rng(seed)
    grams = [np.unique(random.integers(0, 4, (6, n)), axis=0) for n in (1, 2, 3)]
    count = sum(map(len, grams))
    shortest = int(random.integers(1, 4))
    x = random.integers(-1, 5, (5, random.integers(1, 30)))
    pool = np.concatenate([g.ravel() for g in grams])
    x, pool = (x.astype(str).astype(object), pool.astype(str)) if seed % 2 else (x, pool)
    model = text_model(
        "TfIdfVectorizer",
        x,
        mode=["TF", "IDF", "TFIDF"][seed % 3],
        min_gram_length=shortest,
        max_gram_length=int(random.integers(shortest, 4)),
        max_skip_count=int(random.integers(3)),
        ngram_counts=[0, grams[0].size, grams[0].size + grams[1].size],
        ngram_indexes=random.permutation(count).tolist(),
        weights=random.random(count).tolist(),
        **{"pool_strings" if seed % 2 else "pool_int64s": pool.tolist()},
    )
    check(model, {"x": x}, run_onnxruntime)

/* ONNX's operators on text, and the tokeniser that scikit-learn's converter uses. */
#include "ops/text/strings.h"

#include <string.h>

#include "formats/onnx/ops/ml.h"
#include "ops/index/gather.h"
#include "ops/index/scatter.h"
#include "ops/index/select.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/ml/lookup.h"
#include "ops/ml/tabular.h"
#include "ops/shape/shape.h"
#include "ops/text/murmur_hash.h"

static value *emit_text(builder *b, const char *string) {
    return emit_data(b, SPRAT_STRING, 1, (int64_t[]){1}, &(sprat_string){string, strlen(string)});
}

static value *text_attribute(onnx_node *n, const char *name) {
    value *given = onnx_constant(n, name);
    return given ? given : emit_text(n->b, "");
}

static void import_string_concat(onnx_node *n) {
    builder *b = n->b;
    value *first = emit_expand(b, n->in[0], emit_shape(b, n->in[1]));
    value *second = emit_expand(b, n->in[1], emit_shape(b, n->in[0]));
    n->out[0] = emit(b, &op_join_text, NULL, INPUTS(first, second));
}

static void import_string_split(onnx_node *n) {
    split_text_attrs attrs = {onnx_int(n, "maxsplit", -1)};
    value *delimiter = text_attribute(n, "delimiter");
    emit_node(n->b,
              &(node_spec){.op = &op_split_text,
                           .attrs = &attrs,
                           .inputs = INPUTS(n->in[0], delimiter),
                           .output_count = 2},
              n->out);
}

static void import_regex_full_match(onnx_node *n) {
    n->out[0] = emit(n->b, &op_full_match, NULL, INPUTS(n->in[0], text_attribute(n, "pattern")));
}

static value *change_case(builder *b, value *x, bool upper, bool turkic) {
    return emit(b, &op_letter_case, &(letter_case_attrs){upper, turkic}, INPUTS(x));
}

/* Keeps some strings of one row. If that is none, the result is one empty string. */
static value *keep_strings(builder *b, value *x, value *kept) {
    value *length = emit_size_of_axis(b, x, -1);
    kept = emit_reshape(b, kept, length);
    value *count = emit_reduce(b, REDUCE_SUM, emit_cast(b, kept, SPRAT_I64), NULL, true);
    kept = emit_concat(b, 0, INPUTS(kept, emit_binary_scalar(b, BINARY_EQUAL, count, 0)));
    value *row = emit_concat(b, 0, INPUTS(emit_reshape(b, x, length), emit_text(b, "")));
    value *places = emit_squeeze(b, emit(b, &op_nonzero, NULL, INPUTS(kept)), 0);
    value *shape = emit_concat(b, 0, INPUTS(emit_shape_range(b, x, 0, -1), emit_shape(b, places)));
    return emit_reshape(b, emit_gather(b, row, places, 0), shape);
}

static bool is_turkic(const char *locale) {
    size_t length = strcspn(locale, "_-.");
    return length == 2 && (strncmp(locale, "tr", 2) == 0 || strncmp(locale, "az", 2) == 0);
}

static void import_string_normalizer(onnx_node *n) {
    enum { KEEP, LOWER, UPPER };
    static const char *const actions[] = {"NONE", "LOWER", "UPPER", NULL};
    builder *b = n->b;
    int action = onnx_choice(n, "case_change_action", actions, KEEP);
    bool exact = onnx_flag(n, "is_case_sensitive", false);
    bool turkic = is_turkic(onnx_string(n, "locale", ""));
    value *x = n->in[0], *stopwords = ML_LIST(n, "stopwords");
    if (stopwords) {
        value *words = exact ? x : change_case(b, x, false, turkic);
        stopwords = exact ? stopwords : emit_table(b, change_case(b, stopwords, false, turkic));
        value *found = emit_reverse_lookup(b, words, stopwords, -1);
        x = keep_strings(b, x, emit_binary_scalar(b, BINARY_LESS, found, 0));
    }
    n->out[0] = action == KEEP ? x : change_case(b, x, action == UPPER, turkic);
}

static bool is_only(const value *list, const char *string) {
    const sprat_string *first = ml_count(list) == 1 ? list->fact.data : NULL;
    return first && list->fact.type == SPRAT_STRING && first->size == strlen(string) &&
           memcmp(first->data, string, first->size) == 0;
}

static void import_tokenizer(onnx_node *n) {
    value *patterns = ML_REQUIRED_LIST(n, "tokenexp", "separators");
    tokenize_attrs attrs = {.between = !onnx_has(n, "tokenexp"),
                            .marks = onnx_flag(n, "mark", false),
                            .least = onnx_int(n, "mincharnum", 1)};
    if (is_only(patterns, attrs.between ? "" : ".")) { /* both mean every character */
        patterns = emit_text(n->b, "[\\s\\S]");
        attrs.between = false;
    }
    value *padding = text_attribute(n, "pad_value");
    n->out[0] = emit(n->b, &op_tokenize, &attrs, INPUTS(n->in[0], patterns, padding));
}

static value *list_or_empty(onnx_node *n, const char *name) {
    value *list = ML_LIST(n, name);
    return list ? list : emit_i64s(n->b, (int64_t[]){0}, 0);
}

static void import_tf_idf_vectorizer(onnx_node *n) {
    enum { TF, IDF, TFIDF };
    static const char *const modes[] = {"TF", "IDF", "TFIDF", NULL};
    builder *b = n->b;
    int mode = onnx_choice(n, "mode", modes, TF);
    ngrams_attrs attrs = {.shortest = onnx_int(n, "min_gram_length", 1),
                          .longest = onnx_int(n, "max_gram_length", 1),
                          .most_skipped = onnx_int(n, "max_skip_count", 0)};
    const int64_t *indexes = NULL;
    for (size_t i = onnx_ints(n, "ngram_indexes", &indexes); i > 0; i--) {
        attrs.width = max_i64(attrs.width, min_i64(indexes[i - 1], INT32_MAX) + 1);
    }
    /* A token's number is its first place in the pool. */
    value *pool = ML_REQUIRED_LIST(n, "pool_strings", "pool_int64s");
    value *x = dtype_is_integer(n->in[0]->fact.type) ? emit_cast(b, n->in[0], SPRAT_I64) : n->in[0];
    value *in[] = {emit_reverse_lookup(b, x, pool, -1),
                   emit_table(b, emit_reverse_lookup(b, pool, pool, -1)),
                   list_or_empty(n, "ngram_counts"), list_or_empty(n, "ngram_indexes")};
    value *sparse[2];
    emit_node(b,
              &(node_spec){.op = &op_ngrams,
                           .attrs = &attrs,
                           .inputs = in,
                           .input_count = COUNT_OF(in),
                           .output_count = 2},
              sparse);
    value *counts = mode == IDF ? emit_binary_scalar(b, BINARY_MIN, sparse[1], 1) : sparse[1];
    value *weights = ML_LIST(n, "weights");
    if (weights && mode != TF) {
        value *ones =
            emit_table(b, emit_expand(b, emit_f32(b, 1), emit_i64s(b, I64S(attrs.width))));
        value *by_column = emit(b, &op_scatter_elements, NULL, INPUTS(ones, in[3], weights));
        value *weight = emit_direct_lookup(b, sparse[0], emit_table(b, by_column), emit_f32(b, 1));
        counts = emit_binary(b, BINARY_MUL, counts, weight);
    }
    n->out[0] = emit(b, &op_densify, &(densify_attrs){attrs.width}, INPUTS(sparse[0], counts));
}

static void import_murmur_hash(onnx_node *n) {
    murmur_hash_attrs attrs = {.seed = onnx_int(n, "seed", 0)};
    value *hashes = emit(n->b, &op_murmur_hash, &attrs, n->in, 1);
    n->out[0] = emit_cast(n->b, hashes, onnx_int(n, "positive", 1) == 1 ? SPRAT_U32 : SPRAT_I32);
}

const onnx_op_table onnx_string_ops = {
    "",
    (const onnx_op[]){
        {"RegexFullMatch", .since = 20, .inputs = {1, 1}, .import = import_regex_full_match},
        {"StringConcat", .since = 20, .inputs = {2, 2}, .import = import_string_concat},
        {"StringNormalizer", .since = 10, .inputs = {1, 1}, .import = import_string_normalizer},
        {"StringSplit", .since = 20, .inputs = {1, 1}, .import = import_string_split},
        {"TfIdfVectorizer", .since = 9, .inputs = {1, 1}, .import = import_tf_idf_vectorizer},
        {0},
    },
};

const onnx_op_table onnx_microsoft_string_ops = {
    "com.microsoft",
    (const onnx_op[]){
        {"MurmurHash3", .since = 1, .inputs = {1, 1}, .import = import_murmur_hash},
        {"Tokenizer", .since = 1, .inputs = {1, 1}, .import = import_tokenizer},
        {0},
    },
};

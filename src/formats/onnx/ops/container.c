/* Sequences and optionals.
 *
 * A boxed tensor's shape is unknown until the run. Exporters spell `split`, `unbind` and `stack`
 * with sequences, so where a sequence's making can be seen, its items are taken from there. */
#include "ops/control/container.h"

#include "formats/onnx/body.h"
#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/shape/check.h"
#include "ops/shape/shape.h"

enum { MOST_TRACED_ITEMS = 256 };

static bool takes_sequence(onnx_node *n) {
    if (SPRAT_KIND(n->in[0]->fact.type) != SPRAT_SEQUENCE) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "its first input must be a sequence, but is %s",
                     fact_label(&n->in[0]->fact).text);
    }
    return n->b->status == SPRAT_OK;
}

/* A sequence of the given type that holds only `item`. */
static value *singleton(builder *b, value *item, dtype type) {
    if (!item || SPRAT_SEQUENCE_OF(item->fact.type) != type) {
        return builder_fail(b, SPRAT_ERROR_MODEL, "%s cannot hold %s", dtype_label(type).text,
                            dtype_label(item ? item->fact.type : SPRAT_NONE).text);
    }
    return emit_unsqueeze(b, emit(b, &op_box, &(box_attrs){type}, INPUTS(item)), 0);
}

static value *singleton_item(const value *sequence) {
    const node *unsqueeze = value_from(sequence, &op_unsqueeze);
    const node *box = unsqueeze ? value_from(unsqueeze->inputs[0], &op_box) : NULL;
    return box ? box->inputs[0] : NULL;
}

/* Finds the tensors that a sequence was constructed from or had appended. NULL if it cannot. */
static value **trace_items(const value *sequence, value **room, int *count) {
    dim length = fact_dim(&sequence->fact, 0);
    if (!dim_is_fixed(length) || length.value < 1 || length.value > MOST_TRACED_ITEMS) {
        return NULL;
    }
    int left = *count = (int)length.value;
    while (left > 0) {
        const node *concat = value_from(sequence, &op_concat);
        if (!concat || concat->input_count == 1) {
            room[0] = singleton_item(concat ? concat->inputs[0] : sequence);
            return left == 1 && room[0] ? room : NULL;
        }
        for (int i = concat->input_count - 1; i > 0; i--) {
            value *item = singleton_item(concat->inputs[i]);
            if (!item || left == 0) {
                return NULL;
            }
            room[--left] = item;
        }
        sequence = concat->inputs[0];
    }
    return room;
}

/* Makes a position count from the front, with shape [1]. It may be up to `length - 1 + slack`. */
static value *resolve_position(builder *b, value *position, value *length, int slack) {
    position = emit_reshape_to(b, emit_cast(b, position, SPRAT_I64), I64S(1));
    value *negative = emit_binary_scalar(b, BINARY_LESS, position, 0);
    position = emit_where(b, negative, emit_binary(b, BINARY_ADD, position, length), position);
    value *end = emit_binary_scalar(b, BINARY_ADD, length, slack);
    value *fits =
        emit_binary(b, BINARY_AND, emit_binary_scalar(b, BINARY_GREATER_EQUAL, position, 0),
                    emit_binary(b, BINARY_LESS, position, end));
    return emit_check(b, position, fits, "the position lies outside the sequence");
}

static void import_sequence_empty(onnx_node *n) {
    dtype type = SPRAT_SEQUENCE_OF(onnx_dtype(n, "dtype", SPRAT_F32));
    n->out[0] = emit_data(n->b, type, 1, (int64_t[]){0}, "");
}

static void import_sequence_construct(onnx_node *n) {
    dtype type = SPRAT_SEQUENCE_OF(n->in[0]->fact.type);
    for (int i = 0; i < n->input_count; i++) {
        n->in[i] = singleton(n->b, n->in[i], type);
    }
    n->out[0] = emit_concat(n->b, 0, n->in, n->input_count);
}

static void import_sequence_length(onnx_node *n) {
    if (takes_sequence(n)) {
        n->out[0] = emit_squeeze(n->b, emit_size_of_axis(n->b, n->in[0], 0), 0);
    }
}

static void import_sequence_insert(onnx_node *n) {
    builder *b = n->b;
    value *sequence = n->in[0];
    value *item = singleton(b, n->in[1], sequence->fact.type);
    if (!n->in[2]) {
        n->out[0] = emit_concat(b, 0, INPUTS(sequence, item));
        return;
    }
    value *length = emit_size_of_axis(b, sequence, 0);
    value *position = resolve_position(b, n->in[2], length, 1);
    value *before = emit_slice_between(b, sequence, 0, emit_i64s(b, I64S(0)), position);
    value *after = emit_slice_between(b, sequence, 0, position, length);
    n->out[0] = emit_concat(b, 0, INPUTS(before, item, after));
}

static void import_sequence_erase(onnx_node *n) {
    builder *b = n->b;
    value *sequence = n->in[0];
    if (!takes_sequence(n)) {
        return;
    }
    value *length = emit_size_of_axis(b, sequence, 0);
    value *position = resolve_position(b, n->in[1] ? n->in[1] : emit_i64(b, -1), length, 0);
    value *before = emit_slice_between(b, sequence, 0, emit_i64s(b, I64S(0)), position);
    value *after =
        emit_slice_between(b, sequence, 0, emit_binary_scalar(b, BINARY_ADD, position, 1), length);
    n->out[0] = emit_concat(b, 0, INPUTS(before, after));
}

static value *piece_of_length(builder *b, value *x, int axis, value *length, value *position) {
    length = emit_check(b, length, emit_binary_scalar(b, BINARY_GREATER, length, 0),
                        "the length of the pieces must be positive");
    value *size = emit_size_of_axis(b, x, axis);
    value *padded = emit_binary(b, BINARY_ADD, size, emit_binary_scalar(b, BINARY_SUB, length, 1));
    position = resolve_position(b, position, emit_binary(b, BINARY_DIV, padded, length), 0);
    value *start = emit_binary(b, BINARY_MUL, position, length);
    return emit_slice_between(b, x, axis, start, emit_binary(b, BINARY_ADD, start, length));
}

static value *piece_of_lengths(builder *b, value *x, int axis, value *lengths, value *position) {
    value *total = emit_reduce(b, REDUCE_SUM, lengths, NULL, true);
    x = emit_check(b, x, emit_binary_scalar(b, BINARY_GREATER_EQUAL, lengths, 0),
                   "the length of a piece is negative");
    x = emit_check(b, x, emit_binary(b, BINARY_EQUAL, total, emit_size_of_axis(b, x, axis)),
                   "the lengths of the pieces do not add up to the size of the axis");
    position = resolve_position(b, position, emit_shape(b, lengths), 0);
    value *earlier = emit_slice_between(b, lengths, 0, emit_i64s(b, I64S(0)), position);
    value *start = emit_reduce(b, REDUCE_SUM, earlier, NULL, true);
    value *end = emit_binary(b, BINARY_ADD, start, emit_gather(b, lengths, position, 0));
    return emit_slice_between(b, x, axis, start, end);
}

/* NULL if the form of the split is not known yet. */
static value *piece_of_split(builder *b, const node *split, value *position) {
    const sequence_split_attrs *attrs = split->attrs;
    value *x = split->inputs[0];
    value *lengths = split->inputs[1];
    if (!lengths) {
        value *index = attrs->keep_axis ? emit_unsqueeze(b, position, 0) : position;
        return emit_gather(b, x, index, attrs->axis);
    }
    if (lengths->fact.rank == RANK_UNKNOWN) {
        return NULL;
    }
    lengths = emit_cast(b, lengths, SPRAT_I64);
    return lengths->fact.rank == 0 ? piece_of_length(b, x, attrs->axis, lengths, position)
                                   : piece_of_lengths(b, x, attrs->axis, lengths, position);
}

static void import_sequence_at(onnx_node *n) {
    builder *b = n->b;
    value *position = n->in[1];
    if (position->fact.rank != 0) {
        position = emit_reshape(b, position, emit_i64s(b, (int64_t[]){0}, 0));
    }
    if (!takes_sequence(n)) {
        return;
    }
    value *room[MOST_TRACED_ITEMS];
    int count = 0;
    dim index = fact_item(&position->fact, 0);
    const node *split = value_from(n->in[0], &op_sequence_split);
    if (split) {
        n->out[0] = piece_of_split(b, split, position);
    } else if (dim_is_fixed(index) && trace_items(n->in[0], room, &count) &&
               index.value >= -count && index.value < count) {
        n->out[0] = room[axis_from_front(index.value, count)];
    }
    if (!n->out[0]) {
        n->out[0] = emit(b, &op_unbox, NULL, INPUTS(emit_gather(b, n->in[0], position, 0)));
    }
}

static void import_split_to_sequence(onnx_node *n) {
    sequence_split_attrs attrs = {onnx_axis(n, "axis", 0), onnx_flag(n, "keepdims", true)};
    n->out[0] = emit(n->b, &op_sequence_split, &attrs, n->in, 2);
}

static void import_concat_from_sequence(onnx_node *n) {
    onnx_require(n, "axis");
    sequence_join_attrs attrs = {onnx_axis(n, "axis", 0), onnx_flag(n, "new_axis", false)};
    value *room[MOST_TRACED_ITEMS];
    int count = 0;
    value **items = takes_sequence(n) ? trace_items(n->in[0], room, &count) : NULL;
    if (!items) {
        n->out[0] = emit(n->b, &op_sequence_join, &attrs, n->in, 1);
        return;
    }
    for (int i = 0; attrs.new_axis && i < count; i++) {
        items[i] = emit_unsqueeze(n->b, items[i], attrs.axis);
    }
    n->out[0] = emit_concat(n->b, attrs.axis, items, count);
}

static void import_optional(onnx_node *n) {
    dtype item = onnx_type(n, "type");
    item = n->in[0] ? n->in[0]->fact.type : item;
    if (item == SPRAT_NONE || SPRAT_ITEM(SPRAT_OPTIONAL_OF(item)) != item) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "it needs an input or a 'type' that it can hold");
    }
    n->out[0] = emit(n->b, &op_box, &(box_attrs){SPRAT_OPTIONAL_OF(item)}, n->in, 1);
}

static bool is_optional(const value *v) {
    return v && SPRAT_KIND(v->fact.type) == SPRAT_OPTIONAL;
}

static void import_optional_has_element(onnx_node *n) {
    n->out[0] = is_optional(n->in[0]) ? emit(n->b, &op_box_is_full, NULL, n->in, 1)
                                      : emit_scalar(n->b, SPRAT_BOOL, n->in[0] != NULL);
}

static void import_optional_get_element(onnx_node *n) {
    n->out[0] = emit(n->b, is_optional(n->in[0]) ? &op_unbox : &op_identity, NULL, n->in, 1);
}

static const onnx_op ops[] = {
    {"ConcatFromSequence", .since = 11, .inputs = {1, 1}, .import = import_concat_from_sequence},
    {"Optional", .since = 15, .inputs = {0, 1}, .import = import_optional},
    {"OptionalGetElement", .since = 15, .inputs = {1, 1}, .import = import_optional_get_element},
    {"OptionalHasElement", .since = 15, .inputs = {0, 1}, .import = import_optional_has_element},
    {"SequenceAt", .since = 11, .inputs = {2, 2}, .import = import_sequence_at},
    {"SequenceConstruct", .since = 11, .inputs = {1, VARIADIC},
     .import = import_sequence_construct},
    {"SequenceEmpty", .since = 11, .inputs = {0, 0}, .import = import_sequence_empty},
    {"SequenceErase", .since = 11, .inputs = {1, 2}, .import = import_sequence_erase},
    {"SequenceInsert", .since = 11, .inputs = {2, 3}, .import = import_sequence_insert},
    {"SequenceLength", .since = 11, .inputs = {1, 1}, .import = import_sequence_length},
    {"SplitToSequence", .since = 11, .inputs = {1, 2}, .import = import_split_to_sequence},
    {0},
};

const onnx_op_table onnx_container_ops = {"", ops};

#include "formats/onnx/schema.h"

// clang-format off
#define RULES(...) (const wire_rule[]){__VA_ARGS__, {0}}
#define INTEGER(n) {.number = (n), .type = WIRE_VARINT}
#define BYTES(n) {.number = (n), .type = WIRE_BYTES}
#define NUMBERS(n, wire) {.number = (n), .type = (wire), .form = WIRE_PACKABLE}
#define MESSAGES(n, s) {.number = (n), .type = WIRE_BYTES, .form = WIRE_PLAIN, .message = &(s)}
#define MESSAGE(n, s) {.number = (n), .type = WIRE_BYTES, .form = WIRE_SINGLE, .message = &(s)}
#define CHOICE(n, s) {.number = (n), .type = WIRE_BYTES, .form = WIRE_CHOICE, .message = &(s)}
// clang-format on

static const wire_schema graph_schema;
static const wire_schema type_schema;

static const wire_schema entry_schema = {"a property", RULES(BYTES(ENTRY_KEY), BYTES(ENTRY_VALUE))};

static const wire_schema opset_schema = {"an opset import",
                                         RULES(BYTES(OPSET_DOMAIN), INTEGER(OPSET_VERSION))};

static const wire_schema tensor_schema = {
    "a tensor", RULES(NUMBERS(TENSOR_DIMS, WIRE_VARINT), INTEGER(TENSOR_TYPE),
                      BYTES(TENSOR_SEGMENT), NUMBERS(TENSOR_FLOATS, WIRE_FIXED32),
                      NUMBERS(TENSOR_INT32S, WIRE_VARINT), BYTES(TENSOR_STRINGS),
                      NUMBERS(TENSOR_INT64S, WIRE_VARINT), BYTES(TENSOR_NAME), BYTES(TENSOR_RAW),
                      NUMBERS(TENSOR_DOUBLES, WIRE_FIXED64), NUMBERS(TENSOR_UINT64S, WIRE_VARINT),
                      MESSAGES(TENSOR_EXTERNAL, entry_schema), INTEGER(TENSOR_LOCATION))};

static const wire_schema sparse_schema = {"a sparse tensor",
                                          RULES(MESSAGE(SPARSE_VALUES, tensor_schema),
                                                MESSAGE(SPARSE_INDICES, tensor_schema),
                                                NUMBERS(SPARSE_DIMS, WIRE_VARINT))};

static const wire_schema dim_schema = {
    "a dimension", RULES({.number = DIM_VALUE, .type = WIRE_VARINT, .form = WIRE_CHOICE},
                         {.number = DIM_NAME, .type = WIRE_BYTES, .form = WIRE_CHOICE})};

static const wire_schema shape_schema = {"a shape", RULES(MESSAGES(SHAPE_DIM, dim_schema))};

static const wire_schema tensor_type_schema = {
    "a tensor type", RULES(INTEGER(TENSOR_TYPE_ELEMENT), MESSAGE(TENSOR_TYPE_SHAPE, shape_schema))};

static const wire_schema container_schema = {"a container type",
                                             RULES(MESSAGE(CONTAINER_ITEM, type_schema))};

static const wire_schema map_schema = {"a map type",
                                       RULES(INTEGER(MAP_KEY), MESSAGE(MAP_VALUE, type_schema))};

static const wire_schema type_schema = {"a type", RULES(CHOICE(TYPE_TENSOR, tensor_type_schema),
                                                        CHOICE(TYPE_SEQUENCE, container_schema),
                                                        CHOICE(TYPE_MAP, map_schema),
                                                        CHOICE(TYPE_SPARSE, tensor_type_schema),
                                                        CHOICE(TYPE_OPTIONAL, container_schema))};

static const wire_schema value_schema = {
    "an input or output", RULES(BYTES(VALUE_NAME), MESSAGE(VALUE_TYPE, type_schema))};

static const wire_schema attribute_schema = {
    "an attribute",
    RULES(BYTES(ATTRIBUTE_NAME), {.number = ATTRIBUTE_FLOAT, .type = WIRE_FIXED32},
          INTEGER(ATTRIBUTE_INT), BYTES(ATTRIBUTE_STRING), MESSAGE(ATTRIBUTE_TENSOR, tensor_schema),
          MESSAGE(ATTRIBUTE_GRAPH, graph_schema), NUMBERS(ATTRIBUTE_FLOATS, WIRE_FIXED32),
          NUMBERS(ATTRIBUTE_INTS, WIRE_VARINT), BYTES(ATTRIBUTE_STRINGS),
          MESSAGE(ATTRIBUTE_TYPE, type_schema), INTEGER(ATTRIBUTE_KIND), BYTES(ATTRIBUTE_REFERENCE),
          MESSAGE(ATTRIBUTE_SPARSE, sparse_schema))};

static const wire_schema node_schema = {"a node", RULES(BYTES(NODE_INPUT), BYTES(NODE_OUTPUT),
                                                        BYTES(NODE_NAME), BYTES(NODE_OP_TYPE),
                                                        MESSAGES(NODE_ATTRIBUTE, attribute_schema),
                                                        BYTES(NODE_DOMAIN), BYTES(NODE_OVERLOAD))};

static const wire_schema graph_schema = {
    "a graph", RULES(MESSAGES(GRAPH_NODE, node_schema), BYTES(GRAPH_NAME),
                     MESSAGES(GRAPH_INITIALIZER, tensor_schema), BYTES(GRAPH_DOC),
                     MESSAGES(GRAPH_INPUT, value_schema), MESSAGES(GRAPH_OUTPUT, value_schema),
                     MESSAGES(GRAPH_SPARSE_INITIALIZER, sparse_schema))};

static const wire_schema function_schema = {
    "a function", RULES(BYTES(FUNCTION_NAME), BYTES(FUNCTION_INPUT), BYTES(FUNCTION_OUTPUT),
                        BYTES(FUNCTION_ATTRIBUTE), MESSAGES(FUNCTION_NODE, node_schema),
                        MESSAGES(FUNCTION_OPSET, opset_schema), BYTES(FUNCTION_DOMAIN),
                        MESSAGES(FUNCTION_DEFAULT, attribute_schema), BYTES(FUNCTION_OVERLOAD))};

const wire_schema onnx_model_schema = {
    "the model",
    RULES(INTEGER(MODEL_IR_VERSION), BYTES(MODEL_PRODUCER_NAME), BYTES(MODEL_PRODUCER_VERSION),
          BYTES(MODEL_DOMAIN), INTEGER(MODEL_VERSION), BYTES(MODEL_DOC),
          MESSAGE(MODEL_GRAPH, graph_schema), MESSAGES(MODEL_OPSET, opset_schema),
          MESSAGES(MODEL_METADATA, entry_schema), MESSAGES(MODEL_FUNCTION, function_schema))};

onnx_part onnx_part_within(onnx_part outer, int64_t number, wire_type type) {
    static const uint8_t parts[][MODEL_FUNCTION + 1] = {
        [PART_MODEL] = {[MODEL_GRAPH] = PART_GRAPH, [MODEL_FUNCTION] = PART_FUNCTION},
        [PART_FUNCTION] = {[FUNCTION_NODE] = PART_NODE, [FUNCTION_DEFAULT] = PART_ATTRIBUTE},
        [PART_GRAPH] = {[GRAPH_NODE] = PART_NODE,
                        [GRAPH_INITIALIZER] = PART_TENSOR,
                        [GRAPH_SPARSE_INITIALIZER] = PART_SPARSE},
        [PART_NODE] = {[NODE_ATTRIBUTE] = PART_ATTRIBUTE},
        [PART_ATTRIBUTE] = {[ATTRIBUTE_TENSOR] = PART_TENSOR,
                            [ATTRIBUTE_GRAPH] = PART_GRAPH,
                            [ATTRIBUTE_SPARSE] = PART_SPARSE},
        [PART_SPARSE] = {[SPARSE_VALUES] = PART_TENSOR, [SPARSE_INDICES] = PART_TENSOR},
        [PART_TENSOR] = {[TENSOR_RAW] = PART_RAW_DATA},
    };
    return type == WIRE_BYTES && number <= MODEL_FUNCTION ? parts[outer][number] : PART_OTHER;
}

/* What operators and kernels must agree on: elementwise functions, reductions and a few modes. */
#pragma once

typedef enum unary_kind {
    UNARY_IDENTITY,
    UNARY_ABS,
    UNARY_NEGATE,
    UNARY_SIGN,
    UNARY_FLOOR,
    UNARY_CEIL,
    UNARY_ROUND, /* ties to even */
    UNARY_RECIPROCAL,
    UNARY_SQRT,
    UNARY_RSQRT,
    UNARY_EXP,
    UNARY_LOG,
    UNARY_ERF,
    UNARY_SIN,
    UNARY_COS,
    UNARY_TAN,
    UNARY_ASIN,
    UNARY_ACOS,
    UNARY_ATAN,
    UNARY_SINH,
    UNARY_COSH,
    UNARY_TANH,
    UNARY_ASINH,
    UNARY_ACOSH,
    UNARY_ATANH,
    UNARY_LOG1P,
    UNARY_EXPM1,
    UNARY_RELU,
    UNARY_CLIP,       /* to [alpha, beta] */
    UNARY_LEAKY_RELU, /* alpha * x below zero */
    UNARY_ELU,        /* beta * x above zero, alpha * (exp(x) - 1) below */
    UNARY_SIGMOID,
    UNARY_HARD_SIGMOID, /* alpha * x + beta, clipped to [0, 1] */
    UNARY_HARD_SWISH,   /* x times that */
    UNARY_SWISH,        /* x * sigmoid(alpha * x) */
    UNARY_SOFTPLUS,
    UNARY_GELU,
    UNARY_GELU_TANH,
    UNARY_NOT,    /* logical on bool, bitwise on integers */
    UNARY_IS_NAN, /* gives bool */
    UNARY_IS_INF, /* gives bool: for +inf if alpha is not 0, and for -inf if beta is not 0 */
} unary_kind;

typedef struct unary_function {
    unary_kind kind;
    float alpha, beta;
} unary_function;

typedef enum binary_kind {
    BINARY_ADD,
    BINARY_SUB,
    BINARY_MUL,
    BINARY_DIV,  /* integers truncate */
    BINARY_MOD,  /* with the divisor's sign */
    BINARY_FMOD, /* with the dividend's sign */
    BINARY_POW,
    BINARY_MIN, /* NaN if either is */
    BINARY_MAX,
    BINARY_ATAN2,
    BINARY_PRELU, /* a * b where a is below zero, else a */
    BINARY_AND,   /* these three are logical on bool, and bitwise on integers */
    BINARY_OR,
    BINARY_XOR,
    BINARY_SHIFT_LEFT,
    BINARY_SHIFT_RIGHT,
    BINARY_EQUAL, /* from here on the result is bool */
    BINARY_NOT_EQUAL,
    BINARY_LESS,
    BINARY_LESS_EQUAL,
    BINARY_GREATER,
    BINARY_GREATER_EQUAL,
} binary_kind;

typedef enum reduce_kind {
    REDUCE_SUM,
    REDUCE_MEAN,
    REDUCE_PRODUCT,
    REDUCE_MIN,
    REDUCE_MAX,
} reduce_kind;

typedef enum row_norm { NORM_MAX, NORM_L1, NORM_L2 } row_norm;

/* A key whose mask is this far below the best in its row counts as hidden, not merely unlikely. */
#define ATTENTION_HIDDEN_GAP 5e8F

typedef enum attention_empty_rows {
    EMPTY_ROWS_NAN,         /* what a plain softmax gives when every key is hidden */
    EMPTY_ROWS_ZERO,        /* as ONNX's operator has it */
    EMPTY_OR_NAN_ROWS_ZERO, /* PyTorch's exports, which replace every NaN weight */
} attention_empty_rows;

typedef enum bit_order { BITS_NONE, BITS_BIG, BITS_LITTLE } bit_order;

enum { MOST_SIMILARITY_DEPTH = 1 << 19 };

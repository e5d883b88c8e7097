#include "ops/math/scaling.h"

#include <math.h>

#include "ops/math/elementwise.h"

value *value_unscaled(const value *v, float *factor) {
    const node *n = value_from(v, &op_binary);
    if (!n || v->fact.type != SPRAT_F32) {
        return NULL;
    }
    binary_kind kind = ((const binary_attrs *)n->attrs)->kind;
    int sides = kind == BINARY_MUL ? 2 : kind == BINARY_DIV;
    for (int side = 0; side < sides; side++) {
        const fact *scalar = &n->inputs[1 - side]->fact;
        double number = 0;
        bool keeps_rank = scalar->rank == 0 || scalar->rank <= n->inputs[side]->fact.rank;
        if (fact_scalar(scalar, &number) && keeps_rank && isnormal((float)number) &&
            isnormal((float)(1 / number))) {
            *factor = (float)(kind == BINARY_MUL ? number : 1 / number);
            return n->inputs[side];
        }
    }
    return NULL;
}

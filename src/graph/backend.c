#include "graph/backend.h"

implementation implementation_of(const backend *device, const op *o) {
    const implementation *tuned = device ? device->implementation_of(o) : NULL;
    implementation found = tuned ? *tuned
                                 : (implementation){.packed_inputs = o->packed_inputs,
                                                    .pitched_inputs = o->pitched_inputs,
                                                    .arrange = o->arrange,
                                                    .prepare = o->prepare,
                                                    .run = o->run};
    found.flags |= o->flags;
    return found;
}

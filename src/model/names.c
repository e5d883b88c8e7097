#include "model/names.h"

#include <string.h>

#include "model/model_internal.h"

status name_index_fill(name_index *names) {
    for (size_t i = names->count; i-- > 0;) {
        const char *const *place =
            (const char *const *)((const char *)names->first + i * names->stride);
        TRY(map_put(&names->places, *place, strlen(*place), (void *)place));
    }
    return SPRAT_OK;
}

bool name_index_has(const name_index *names, const char *name, size_t *index) {
    const char *place = name ? map_get(&names->places, name, strlen(name)) : NULL;
    *index = place ? (size_t)(place - (const char *)names->first) / names->stride : 0;
    return place != NULL;
}

status name_index_find(const name_index *names, const char *name, size_t *index) {
    return name_index_has(names, name, index)
               ? SPRAT_OK
               : find_name(name, names->first, names->count, names->stride, names->what, index);
}

#include "base/os/locale.h"

#include <locale.h>

void *locale_enter_plain(void) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : (locale_t)0;
}

void locale_leave(void *previous) {
    freelocale(uselocale(previous));
}

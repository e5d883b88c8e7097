/* The one lock for what all models share. It is held briefly, while loading and planning only,
 * never twice, and a fork waits for it. */
#pragma once

void library_lock(void);
void library_unlock(void);

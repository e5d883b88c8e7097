/* The "C" locale, in which numbers and names are read and written whatever the program's own is. */
#pragma once

/* Gives it to this thread. The result, for locale_leave(), is NULL if memory runs out. */
void *locale_enter_plain(void);
void locale_leave(void *previous);

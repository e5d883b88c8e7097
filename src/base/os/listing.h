/* Listing a folder. */
#pragma once

#include "base/os/file.h"

/* Valid during one visit. */
typedef struct folder_entry {
    const char *name;
    int folder;
} folder_entry;

/* Visits every entry but "." and "..", until a visit fails. */
typedef status entry_fn(void *context, const folder_entry *entry);
status folder_list(const char *path, entry_fn *visit, void *context);

/* Neither follows a link. `path` is for messages, and must outlive the file. */
status entry_is_file(const folder_entry *entry, bool *is_file);
status entry_open(const folder_entry *entry, const char *path, input_file *file);

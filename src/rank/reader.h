/* What the parts of the reader of schemas and profiles share. */
#pragma once

#include <string.h>

#include "base/os/file.h"
#include "rank/profile.h"

typedef struct feature_list {
    named_expression *items;
    int count;
    bool written;   /* by the profile itself */
    bool ambiguous; /* its parents have different lists */
} feature_list;

typedef struct profile_text {
    const char *name;
    const char *folder; /* that it names its expression files from */
    scanner text;       /* from after its name */
    enum { UNREAD, READING, READ } state;
    struct profile_text **parents;
    int parent_count;
    feature_list features[FEATURE_LISTS];
    const struct profile_text *heir; /* the last one that was found to inherit it */
} profile_text;

/* A thing that only one of several parents may define, unless they agree. */
typedef struct setting {
    const char *name;
    sprat_string content;
    const profile_text *owner; /* NULL for the schema */
    place place;
} setting;

typedef struct reader {
    sprat_profile *p;
    const char *schema;    /* its name, if the file is one */
    bool inherits_schema;  /* which is not read */
    const char *folder;    /* of the file that is being read */
    profile_text *current; /* whose settings are being read */
    LIST(profile_text *) profiles;
    map profiles_by_name;
    LIST(profile_text *) applied; /* each after its parents */
    LIST(scanner) shared;         /* the schema's constants and models, until they are read */
    LIST(setting) settings;
} reader;

/* ---- words.c ---- */

static inline bool is(const char *word, const char *other) {
    return strcmp(word, other) == 0;
}

/* `words` ends with NULL. */
bool is_among(const char *word, const char *const *words);

/* A name that may have hyphens and dots. */
const char *scan_word(scanner *s, const char *what);
/* A word or a path, in quotes or not. */
const char *scan_token(scanner *s);
/* The rest of a line, or what a pair of braces holds. */
scanner scan_expression_text(scanner *s);

/* Moves to the first of `stops` that is outside comments, strings and inner braces. */
void skip_to(scanner *s, const char *stops);
bool block_goes_on(scanner *s);
/* Fails at the word that was just read. */
void refuse_word(scanner *s, const char *word, const char *within);

/* A scanner of a file, which it closes. It has failed if `opened` has, or the reading does. */
scanner scan_opened(status opened, input_file *file, arena *memory);

/* ---- declarations.c: each reads from after its word ---- */

void scan_inputs(reader *r, scanner *s);
void scan_constants(reader *r, scanner *s);
void scan_constant(reader *r, scanner *s);
void scan_properties(reader *r, scanner *s);
void scan_field(reader *r, scanner *s);
void scan_model(reader *r, scanner *s);

/* ---- inheritance.c ---- */

/* Notes a setting of the current profile, read from `start` on. Without `content`, two settings
 * agree if that text does. A NULL `name` is a lack of memory. */
void note_setting(reader *r, scanner *s, const char *start, const char *name, const char *content);
void scan_features(reader *r, scanner *s, int list);

/* Reads a profile and all that it inherits into r->p. */
status apply_chosen_profile(reader *r, profile_text *chosen);

/* ---- reader.c ---- */

/* Stores NULL if there is none. */
status find_profile(reader *r, const char *name, profile_text **found);
status refuse_profile_name(const reader *r, const char *name);
void scan_profile_setting(reader *r, scanner *s);

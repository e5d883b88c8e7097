#include "session.h"
#include "values.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct column {
    const char *name, *field; /* "attribute(f)" and "f" */
    const char *type;         /* as declared, or else that of its first value */
    sprat_value **values;
    bool seen;
} column;

typedef struct collection {
    column *columns;
    size_t column_count, count;
    json_t *ids;
} collection;

static sprat_profile *profile;

static const char *query_type(const char *name) {
    const char *feature = strchr(name, '(') ? name : format_text("query(%s)", name);
    const sprat_feature *input;
    for (size_t i = 0; (input = sprat_profile_input(profile, i)) != NULL; i++) {
        if (strcmp(input->name, feature) == 0) {
            return input->type;
        }
    }
    return NULL;
}

static collection list_columns(void) {
    collection c = {.ids = json_array()};
    const sprat_feature *input;
    for (size_t i = 0; (input = sprat_profile_input(profile, i)) != NULL; i++) {
        const char *name = input->name, *prefix = "attribute(";
        if (strncmp(name, "query(", strlen("query(")) == 0) {
            continue;
        }
        bool field = strncmp(name, prefix, strlen(prefix)) == 0 && ends_with(name, ")");
        int size = (int)(strlen(name) - strlen(prefix) - 1);
        c.columns = grow(c.columns, c.column_count, sizeof *c.columns);
        c.columns[c.column_count++] =
            (column){.name = name,
                     .field = field ? format_text("%.*s", size, name + strlen(prefix)) : name,
                     .type = input->type};
    }
    return c;
}

/* Spaces in a feature's name do not count. */
static bool names_feature(const char *key, const char *name) {
    for (; *key; key++) {
        if (*key != ' ' && *key != *name++) {
            return false;
        }
    }
    return *name == 0;
}

static json_t *find_member(json_t *object, const column *c) {
    const char *key;
    json_t *member;
    json_object_foreach(object, key, member) {
        if (!json_is_null(member) && (names_feature(key, c->name) || strcmp(key, c->field) == 0)) {
            return member;
        }
    }
    return NULL;
}

static sprat_status read_member(const json_t *member, const char *type, sprat_value **value) {
    const char *text = json_string_value(member);
    if (text) {
        return sprat_value_read(text, json_string_length(member), SPRAT_FORM_LITERAL, type, value);
    }
    char *dumped = json_dumps(member, JSON_ENCODE_ANY | JSON_COMPACT);
    if (!dumped) {
        die("out of memory");
    }
    sprat_status status = sprat_value_read(dumped, strlen(dumped), SPRAT_FORM_JSON, type, value);
    free(dumped);
    return status;
}

/* A document is an object of fields and features, or holds them under "fields" as a feed does. */
static void add_document(collection *all, json_t *document, const char *where) {
    if (!json_is_object(document)) {
        die("%s: expected one JSON object on each line", where);
    }
    for (column *c = all->columns; c < all->columns + all->column_count; c++) {
        json_t *member = find_member(json_object_get(document, "fields"), c);
        member = member ? member : find_member(document, c);
        c->values = (sprat_value **)grow((void *)c->values, all->count, sizeof(sprat_value *));
        sprat_value **value = &c->values[all->count];
        *value = NULL;
        bool string = c->type && strcmp(c->type, "string") == 0;
        if (member && string && !json_is_string(member)) {
            die("%s: '%s' must be a string", where, c->field);
        }
        if (member && string) {
            *value = string_value(json_string_value(member), json_string_length(member));
        } else if (member && read_member(member, c->type, value)) {
            die("%s: '%s': %s", where, c->field, sprat_last_error());
        }
        c->seen |= member != NULL;
        c->type = c->type || !member ? c->type : sprat_value_parts_of(*value)->type;
    }
    json_t *id = json_object_get(document, "id");
    id = id ? id : json_object_get(document, "put");
    json_array_append(all->ids, id ? id : json_null());
    all->count++;
}

static collection read_documents(const char *path) {
    collection all = list_columns();
    file_contents file = read_file(path);
    const char *at = (const char *)file.data, *end = at + file.size;
    at += strncmp(at, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    for (size_t line = 1; at < end; line++) {
        const char *stop = memchr(at, '\n', (size_t)(end - at));
        size_t size = (size_t)((stop ? stop : end) - at);
        if (strspn(at, " \t\r") < size) {
            const char *where = format_text("'%s', line %zu", path, line);
            json_error_t error;
            json_t *document = json_loadb(at, size, JSON_REJECT_DUPLICATES, &error);
            if (!document) {
                die("%s: %s; expected one JSON object on each line, in UTF-8", where, error.text);
            }
            add_document(&all, document, where);
            json_decref(document);
            progress("read %zu documents", all.count);
        }
        at += size + (stop != NULL);
    }
    progress_end();
    return all;
}

static sprat_value *stack(const char *type, sprat_value **values, size_t count) {
    sprat_value *batch = NULL;
    check(sprat_value_stack(strcmp(type, "string") == 0 ? "double" : type,
                            (const sprat_value *const *)values, count, &batch));
    for (size_t i = 0; i < count; i++) {
        sprat_value_free(values[i]);
    }
    return batch;
}

/* The first column only counts the documents. */
static sprat_named_value *stack_columns(const collection *all, size_t *count) {
    sprat_named_value *columns = allocate(all->column_count + 1, sizeof *columns);
    columns[(*count)++] = (sprat_named_value){
        "documents()",
        stack("double", (sprat_value **)allocate(all->count, sizeof(sprat_value *)), all->count)};
    for (const column *c = all->columns; c < all->columns + all->column_count; c++) {
        if (c->seen) {
            columns[(*count)++] =
                (sprat_named_value){c->name, stack(c->type, c->values, all->count)};
        }
    }
    return columns;
}

static void print_as_json(const sprat_hits *hits, const json_t *ids) {
    json_t *list = json_array();
    for (size_t i = 0; i < hits->count; i++) {
        json_t *features = json_object();
        for (size_t k = 0; k < hits->feature_count; k++) {
            json_object_set_new(features, hits->features[k].name,
                                value_to_json(hits->features[k].value, (int64_t)i));
        }
        json_array_append_new(
            list, json_pack("{sI sO so so}", "index", (json_int_t)hits->indices[i], "id",
                            json_array_get(ids, (size_t)hits->indices[i]), "score",
                            number_to_json(hits->scores[i]), "features", features));
    }
    print_json(json_pack("{so}", "hits", list));
}

static void print_hits(const sprat_hits *hits, const json_t *ids) {
    for (size_t i = 0; i < hits->count; i++) {
        const json_t *id = json_array_get(ids, (size_t)hits->indices[i]);
        const char *name = json_is_string(id) ? json_string_value(id)
                           : json_is_integer(id)
                               ? format_text("%" JSON_INTEGER_FORMAT, json_integer_value(id))
                               : format_text("#%" PRId64, hits->indices[i]);
        printf("%3zu  %-12.6g  %s\n", i + 1, hits->scores[i], shown(name));
        for (size_t k = 0; k < hits->feature_count; k++) {
            printf("%19s%s = %s\n", "", shown(hits->features[k].name),
                   shown(value_text(hits->features[k].value, (int64_t)i, SPRAT_FORM_LITERAL)));
        }
    }
}

static void free_values(const sprat_named_value *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        sprat_value_free((sprat_value *)values[i].value);
    }
}

static int run(void) {
    text_list words = operands();
    if (words.count < 2) {
        die_of_usage("rank needs a profile and documents\nsee 'sprat rank --help'");
    }
    sprat_profile_options options = {.threads = (int)option_integer("threads", 0, 1, 1024),
                                     .plain = option_given("plain"),
                                     .name = option_text("profile"),
                                     .folder = option_text("folder"),
                                     .precision = chosen_precision()};
    sprat_rank_request request = {.query_count = words.count - 2,
                                  .top = (size_t)option_integer("top", 10, 1, INT32_MAX)};
    check(sprat_profile_load(words.items[0], &options, &profile));
    sprat_named_value *query = allocate(request.query_count, sizeof *query);
    for (size_t i = 0; i < request.query_count; i++) {
        query[i] = read_named_value(words.items[i + 2], query_type);
    }
    collection all = read_documents(words.items[1]);
    request.query = query;
    request.columns = stack_columns(&all, &request.column_count);
    sprat_hits *hits = NULL;
    check(sprat_profile_rank(profile, &request, NULL, &hits));
    (option_given("json") ? print_as_json : print_hits)(hits, all.ids);
    sprat_hits_free(hits);
    free_values(request.query, request.query_count);
    free_values(request.columns, request.column_count);
    json_decref(all.ids);
    sprat_profile_free(profile);
    return EXIT_SUCCESS;
}

static const option_group options = {
    "Ranking",
    (const option_spec[]){
        {"profile", 'p', "NAME", "which of the file's rank profiles"},
        {"folder", 0, "PATH", "the application's folder, which holds the files that it names"},
        {"precision", 0, "full|fast|int8", "of its ONNX models: 32, 16 or 8 bits"},
        {"top", 0, "K", "print the K best documents; 10 by default"},
        {0},
    },
};

const command rank_command = {
    .name = "rank",
    .summary = "rank documents with a Vespa rank profile",
    .operands = "PROFILE DOCUMENTS [NAME=VALUE]...",
    .details =
        "Ranks documents, and prints the best with their scores and features.\n\n"
        "PROFILE is a .profile file or a schema. DOCUMENTS is JSON Lines, or - for standard\n"
        "input: an object for each, with an \"id\", fields, and features such as \"bm25(title)\".\n"
        "NAME=VALUE is one of the query's inputs: a number, a tensor literal, or @FILE.",
    .examples = "  sprat rank hybrid.profile docs.jsonl 'q=[0.1,0.7]' alpha=0.5\n"
                "  sprat rank schemas/doc.sd feed.jsonl -p colbert qt=@query.json --top 3 --json",
    .groups = {&options, &engine_options},
    .run = run,
};

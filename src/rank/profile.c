/* Linking a profile: its expressions, constants, models and normalisers. */
#include "rank/profile.h"

#include <string.h>

#include "base/os/folder.h"
#include "ops/text/cast_text.h"

enum { USUAL_RERANK_COUNT = 100, USUAL_RANK_OFFSET = 60 };

const char *feature_arguments(const char *feature, const char *name) {
    size_t size = strlen(name);
    return strncmp(feature, name, size) == 0 && feature[size] == '(' ? feature + size + 1 : NULL;
}

status profile_path(sprat_profile *p, const char *folder, const char *file, const char **path) {
    TRY(file ? SPRAT_OK : fail_memory());
    if (!folder) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "a profile that is given as text reads no file: pass the folder that holds "
                    "'%.200s' as `folder`, or load the profile from its file",
                    file);
    }
    *path =
        file[0] == '/' ? file : arena_format(&p->expressions.library.memory, "%s/%s", folder, file);
    return *path ? SPRAT_OK : fail_memory();
}

/* As in a Vespa application, a file in schemas/ or one folder below names others from above it.
 * `root` is the caller's choice, or NULL. */
static status find_folders(sprat_profile *p, const char *path, const char *root) {
    arena *memory = &p->expressions.library.memory;
    p->from_file = path != NULL;
    p->folder = p->root = root ? arena_string(memory, root) : NULL;
    TRY(p->root || !root ? SPRAT_OK : fail_memory());
    if (!path) {
        return SPRAT_OK;
    }
    const char *slash = strrchr(path, '/');
    const char *application = p->folder =
        slash ? arena_text(memory, path, (size_t)max_i64(slash - path, 1)) : ".";
    char real[PATH_BYTES], *cut = NULL;
    TRY(p->folder ? path_resolve(p->folder, real) : fail_memory());
    const char *schema = arena_format(memory, "%s.sd", real);
    for (int up = 0; up < 2 && (cut = strrchr(real, '/')) != NULL; up++) {
        *cut = 0;
        if (strcmp(cut + 1, "schemas") == 0) {
            application = arena_string(memory, real[0] ? real : "/");
            p->schema_path = up == 1 ? schema : NULL;
            break;
        }
    }
    p->root = root ? p->root : application;
    return application && schema ? SPRAT_OK : fail_memory();
}

static status read_constant(sprat_profile *p, declaration *d) {
    if (!has_extension(d->file, ".json") && !has_extension(d->file, ".tbf")) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "its file must be .json or .tbf, and not compressed");
    }
    const char *path = NULL;
    input_file file;
    uint8_t *bytes = NULL;
    TRY(profile_path(p, p->root, d->file, &path));
    TRY(file_open_inside(p->root, path, false, &file));
    sprat_form form = has_extension(path, ".tbf") ? SPRAT_FORM_BINARY : SPRAT_FORM_JSON;
    status read = file_read_all(&file, &bytes);
    read = read ? read : value_read(bytes, file.size, form, &d->type, &d->value);
    mem_free(bytes);
    file_close(&file);
    return read;
}

/* Any other spelling would name an input that nobody sets, and so would be 0. */
static status check_query_name(const char *feature) {
    const char *name = feature_arguments(feature, "query");
    size_t size = name ? strcspn(name, "(),\"'") : 0;
    return !name || (size > 0 && strcmp(name + size, ")") == 0)
               ? SPRAT_OK
               : fail(SPRAT_ERROR_ARGUMENT, "%.80s is no input: write query(name)", feature);
}

static status list_input(sprat_profile *p, const char *name) {
    TRY(check_query_name(name));
    const declaration *d = map_get(&p->declared, name, strlen(name));
    if (map_get(&p->listed, name, strlen(name)) || feature_arguments(name, "constant")) {
        return SPRAT_OK;
    }
    sprat_feature input = {name, !d          ? NULL
                                 : d->string ? "string"
                                             : type_name(&d->type, &p->expressions.library.memory)};
    TRY(!d || input.type ? map_put(&p->listed, name, strlen(name), p) : fail_memory());
    return list_push(&p->inputs, input);
}

static status link_declarations(sprat_profile *p) {
    for (size_t i = p->declarations.count; i-- > 0;) {
        declaration *d = p->declarations.items[i];
        if (map_get(&p->declared, d->name, strlen(d->name))) {
            continue;
        }
        d->type = type_sorted(&d->type);
        TRY(map_put(&p->declared, d->name, strlen(d->name), d));
        status read = d->file ? read_constant(p, d) : SPRAT_OK;
        TRY(read ? fail_within(read, "cannot read %s from '%s'", d->name, d->file) : SPRAT_OK);
        TRY(list_input(p, d->name));
    }
    return SPRAT_OK;
}

static status read_default(declaration *d, const char *written, arena *memory) {
    sprat_string string = {written, strlen(written)};
    value_free(d->value);
    d->value = NULL;
    if (d->type.count > 0) {
        return value_read(string.data, string.size, SPRAT_FORM_LITERAL, &d->type, &d->value);
    }
    double number = string_number(string);
    status read = d->string
                      ? SPRAT_OK
                      : cast_from_text(SPRAT_F64, &number, &string, 1, (cast_options){0}, memory);
    if (read != SPRAT_OK && read != SPRAT_ERROR_MEMORY) {
        return fail(SPRAT_ERROR_ARGUMENT, "the default of %s must be a number", d->name);
    }
    TRY(read);
    TRY(value_create_single(&d->type, &d->value));
    value_set_cell(d->value, 0, number);
    return SPRAT_OK;
}

static status link_default(sprat_profile *p, const query_default *given) {
    arena *memory = &p->expressions.library.memory;
    size_t size = strlen(given->input);
    declaration *d = map_get(&p->declared, given->input, size);
    if (!d) {
        d = arena_new(memory, declaration, 1);
        TRY(d ? list_push(&p->declarations, d) : fail_memory());
        *d = (declaration){.name = given->input, .type = SCALAR_TYPE};
        TRY(map_put(&p->declared, d->name, size, d));
        TRY(list_input(p, d->name));
    }
    return given->yields && d->value ? SPRAT_OK : read_default(d, given->text, memory);
}

/* Vespa looks for the property query(name) first, then under `inputs`, and then for $name. Of
 * each, the last counts. */
static status link_defaults(sprat_profile *p) {
    for (size_t i = 0, count = p->defaults.count; i < 2 * count; i++) {
        const query_default *given = &p->defaults.items[i < count ? i : 2 * count - 1 - i];
        status linked = given->yields == (i >= count) ? link_default(p, given) : SPRAT_OK;
        TRY(linked ? point_at(given->place, linked) : SPRAT_OK);
    }
    return SPRAT_OK;
}

status link_expression(sprat_profile *p, expression_text *written) {
    written->evaluator = evaluator_scan(&p->expressions, &written->text);
    return written->text.status;
}

/* `arguments` is what follows "onnx(". */
static status link_output(sprat_profile *p, const char *arguments, derivation *d) {
    size_t size = strcspn(arguments, ")");
    for (d->model = p->models.count; d->model-- > 0;) {
        ranking_model *m = p->models.items[d->model];
        if (strlen(m->name) == size && memcmp(m->name, arguments, size) == 0) {
            status linked =
                link_model(p, m, arguments[size + 1] ? arguments + size + 2 : NULL, &d->output);
            return linked ? fail_within(linked, "the onnx-model '%s'", m->name) : SPRAT_OK;
        }
    }
    return fail(SPRAT_ERROR_ARGUMENT, "there is no onnx-model '%.*s'", (int)size, arguments);
}

static status link_normaliser(sprat_profile *p, const char *feature, bool fusion, derivation *d) {
    scanner s = scanner_open(feature, strlen(feature), &p->expressions.library.memory);
    scan_name(&s, "");
    scan_expect(&s, "(");
    d->offset = USUAL_RANK_OFFSET;
    for (int i = 0; scan_more(&s, i, ")"); i++) {
        if (i > 0 && !fusion) {
            if (i > 1 || d->kind == DERIVED_LINEAR || !scan_number(&s, &d->offset)) {
                scan_expected(&s, i > 1 || d->kind == DERIVED_LINEAR ? "')'" : "a number");
            }
            continue;
        }
        evaluator *operand = NULL;
        const char *name = scan_feature(&s, scan_name(&s, "a function or a feature"));
        TRY(s.status ? s.status : evaluator_parse(&p->expressions, name, &operand));
        scan_append(&s, &d->operands, &d->operand_count, &operand, sizeof(evaluator *));
    }
    if (d->operand_count == 0) {
        scan_expected(&s, "a function or a feature");
    }
    scan_expect_end(&s);
    return s.status;
}

static status link_feature(sprat_profile *p, const char *feature) {
    /* A constant also goes by its bare name. */
    const char *spelled = arena_format(&p->expressions.library.memory, "constant(%s)", feature);
    TRY(spelled ? SPRAT_OK : fail_memory());
    declaration *constant = map_get(&p->declared, spelled, strlen(spelled));
    if (constant) {
        return map_put(&p->declared, feature, strlen(feature), constant);
    }
    if (score_phase(feature) == SECOND_PHASE && !p->phases[SECOND_PHASE].expression.evaluator) {
        return fail(SPRAT_ERROR_ARGUMENT, "secondPhase needs a second-phase expression");
    }
    const char *model = feature_arguments(feature, "onnx");
    bool fusion = feature_arguments(feature, "reciprocal_rank_fusion") != NULL;
    bool linear = feature_arguments(feature, "normalize_linear") != NULL;
    if (feature_arguments(feature, "constant") &&
        !map_get(&p->declared, feature, strlen(feature))) {
        return fail(SPRAT_ERROR_ARGUMENT, "%s is not declared", feature);
    }
    if (!model && !fusion && !linear && !feature_arguments(feature, "reciprocal_rank")) {
        return score_phase(feature) < 0 ? list_input(p, feature) : SPRAT_OK;
    }
    derivation *d = arena_new(&p->expressions.library.memory, derivation, 1);
    TRY(d ? map_put(&p->derived, feature, strlen(feature), d) : fail_memory());
    d->kind = model ? DERIVED_OUTPUT : linear ? DERIVED_LINEAR : DERIVED_RANKS;
    return model ? link_output(p, model, d) : link_normaliser(p, feature, fusion, d);
}

static status link_returned(sprat_profile *p, named_expression *feature) {
    const char *function = feature_arguments(feature->name, "rankingExpression");
    if (!function || strcmp(function + strcspn(function, ")"), ")") != 0) {
        return link_expression(p, &feature->expression);
    }
    feature->name = arena_text(&p->expressions.library.memory, function, strcspn(function, ")"));
    return feature->name
               ? evaluator_parse(&p->expressions, feature->name, &feature->expression.evaluator)
               : fail_memory();
}

static status link_profile(sprat_profile *p) {
    library *l = &p->expressions.library;
    TRY(link_declarations(p));
    TRY(link_defaults(p));
    TRY(link_functions(l, p->functions.items, p->functions.count));
    for (phase *f = p->phases; f < p->phases + PHASE_COUNT; f++) {
        TRY(f->expression.text.source ? link_expression(p, &f->expression) : SPRAT_OK);
    }
    evaluator_refuse_ambiguity(p->phases[GLOBAL_PHASE].expression.evaluator);
    evaluator **first = &p->phases[FIRST_PHASE].expression.evaluator;
    TRY(*first ? SPRAT_OK : evaluator_parse(&p->expressions, "nativeRank", first));
    for (size_t list = 0; list < COUNT_OF(p->features); list++) {
        for (size_t i = 0; i < p->features[list].count; i++) {
            TRY(link_returned(p, &p->features[list].items[i]));
        }
    }
    /* Linking one may mention more. */
    for (size_t i = 0; i < l->features.count; i++) {
        TRY(link_feature(p, l->features.items[i]));
    }
    return SPRAT_OK;
}

status profile_load(const char *written, const char *path, const sprat_profile_options *options,
                    sprat_profile **profile) {
    sprat_profile *p = mem_calloc(1, sizeof *p);
    TRY(p ? SPRAT_OK : fail_memory());
    for (int i = 0; i < PHASE_COUNT; i++) {
        p->phases[i].rerank_count = USUAL_RERANK_COUNT;
        p->phases[i].keep_count = INT64_MAX;
    }
    const char *folder = options->folder && options->folder[0] ? options->folder : NULL;
    status result = expression_set_open(&p->expressions, options->threads, options->plain);
    p->precision = options->precision;
    result = result ? result : check_precision(p->precision);
    result = result ? result : find_folders(p, path, folder);
    result = result ? result : read_profile(p, written, path, options->name);
    result = result ? result : link_profile(p);
    if (result != SPRAT_OK) {
        profile_free(p);
        return path ? fail_within(result, "cannot load '%s'", path) : result;
    }
    *profile = p;
    return SPRAT_OK;
}

const sprat_feature *profile_input(const sprat_profile *profile, size_t index) {
    return index < profile->inputs.count ? &profile->inputs.items[index] : NULL;
}

void profile_free(sprat_profile *p) {
    if (!p) {
        return;
    }
    for (size_t i = 0; i < p->declarations.count; i++) {
        value_free(p->declarations.items[i]->value);
    }
    for (size_t i = 0; i < p->models.count; i++) {
        ranking_model_free(p->models.items[i]);
    }
    mem_free(p->functions.items);
    mem_free(p->declarations.items);
    mem_free(p->models.items);
    mem_free(p->defaults.items);
    mem_free(p->features[0].items);
    mem_free(p->features[1].items);
    mem_free(p->inputs.items);
    map_free(&p->declared);
    map_free(&p->derived);
    map_free(&p->listed);
    expression_set_free(&p->expressions);
    mem_free(p);
}

/* What a profile inherits. Each profile is read once, after its parents, so that its own settings
 * override theirs. Parents that differ are an error, as in Vespa: their order decides nothing. */
#include "rank/reader.h"

static const char *const list_names[FEATURE_LISTS] = {"match-features", "summary-features"};

/* ---- Settings ---- */

void note_setting(reader *r, scanner *s, const char *start, const char *name, const char *content) {
    if (s->status != SPRAT_OK) {
        return;
    }
    setting noted = {.name = name,
                     .content = content ? (sprat_string){content, strlen(content)}
                                        : (sprat_string){start, (size_t)(s->at - start)},
                     .owner = r->current,
                     .place = {s->source, start}};
    scan_check(s, name ? list_push(&r->settings, noted) : fail_memory());
}

static bool inherits(const reader *r, const profile_text *heir, const profile_text *ancestor) {
    for (size_t i = r->applied.count; ancestor->heir != heir && i-- > 0;) {
        const profile_text *t = r->applied.items[i];
        for (int k = 0; (t == heir || t->heir == heir) && k < t->parent_count; k++) {
            t->parents[k]->heir = heir;
        }
    }
    return ancestor->heir == heir;
}

/* The schema's settings come between the chosen profile's and those that it inherits. */
static status check_override(const reader *r, const setting *last, const setting *earlier) {
    if (last->content.size == earlier->content.size &&
        memcmp(last->content.data, earlier->content.data, last->content.size) == 0) {
        return SPRAT_OK;
    }
    if (last->owner == earlier->owner) {
        return point_at(last->place, fail(SPRAT_ERROR_ARGUMENT, "%s is set twice", last->name));
    }
    if (!last->owner || !earlier->owner || inherits(r, last->owner, earlier->owner)) {
        return SPRAT_OK;
    }
    return point_at(last->place,
                    fail(SPRAT_ERROR_ARGUMENT,
                         "%s is inherited from both '%s' and '%s': keep it in one of them",
                         last->name, earlier->owner->name, last->owner->name));
}

static status check_settings(const reader *r) {
    map last_by_name = {0};
    status result = SPRAT_OK;
    for (size_t i = r->settings.count; result == SPRAT_OK && i-- > 0;) {
        setting *s = &r->settings.items[i];
        const setting *last = map_get(&last_by_name, s->name, strlen(s->name));
        result =
            last ? check_override(r, last, s) : map_put(&last_by_name, s->name, strlen(s->name), s);
    }
    map_free(&last_by_name);
    return result;
}

/* ---- Features ---- */

static void add_features(scanner *s, feature_list *to, const feature_list *from) {
    map present = {0};
    for (int i = 0, count = to->count; i < count + from->count; i++) {
        named_expression feature = i < count ? to->items[i] : from->items[i - count];
        size_t size = strlen(feature.name);
        if (i >= count && !map_get(&present, feature.name, size)) {
            SCAN_APPEND(s, to->items, to->count, feature);
        }
        scan_check(s, s->status ? s->status : map_put(&present, feature.name, size, to));
    }
    to->ambiguous |= from->ambiguous;
    map_free(&present);
}

static void inherit_named_features(reader *r, scanner *s, int list) {
    const char *name = scan_word(s, "a profile's name");
    profile_text *t = r->current;
    for (int i = 0; i < t->parent_count; i++) {
        if (is(t->parents[i]->name, name)) {
            add_features(s, &t->features[list], &t->parents[i]->features[list]);
            return;
        }
    }
    s->at -= s->status == SPRAT_OK ? strlen(name) : 0;
    scan_fail(s, "'%.80s' is not among the profiles that '%.80s' inherits directly", name, t->name);
}

void scan_features(reader *r, scanner *s, int list) {
    for (bool more = scan_accept_word(s, "inherits"); more; more = scan_accept(s, ",")) {
        inherit_named_features(r, s, list);
    }
    feature_list own = {0};
    scanner names = scan_expression_text(s);
    while (s->status == SPRAT_OK && scan_peek(&names) != 0) {
        named_expression feature = {.expression.text = names};
        feature.name = scan_feature(&names, scan_name(&names, "a function or a feature"));
        feature.expression.text.end = names.at;
        SCAN_APPEND(&names, own.items, own.count, feature);
        s->status = names.status;
    }
    add_features(s, &r->current->features[list], &own);
    r->current->features[list].written = true;
}

/* Without a list of its own, a profile has the one list that its parents have. */
static void inherit_features(profile_text *t, int list) {
    feature_list *features = &t->features[list];
    for (int i = 0; !features->written && i < t->parent_count; i++) {
        const feature_list *parent = &t->parents[i]->features[list];
        int before = features->count;
        add_features(&t->text, features, parent);
        features->ambiguous |= before > 0 && parent->count > 0 &&
                               (features->count != before || features->count != parent->count);
    }
}

/* ---- Profiles ---- */

static status apply_profile(reader *r, profile_text *t, int depth);

static status apply_parent(reader *r, profile_text *t) {
    scanner *s = &t->text;
    const char *name = scan_word(s, "a profile's name");
    profile_text *parent = NULL;
    TRY(s->status ? s->status : find_profile(r, name, &parent));
    if (!parent && is(name, "default") && !r->inherits_schema) {
        /* Vespa's own has no settings. */
        parent = scan_allocate(s, 1, sizeof *parent);
        TRY(s->status);
        *parent = (profile_text){.name = name, .state = READ};
    }
    if (!parent || parent->state == READING) {
        s->at -= strlen(name);
        scan_check(s, parent ? fail(SPRAT_ERROR_ARGUMENT, "'%s' inherits itself", name)
                             : refuse_profile_name(r, name));
        return s->status;
    }
    scan_append(s, &t->parents, &t->parent_count, &parent, sizeof(profile_text *));
    return s->status == SPRAT_OK && parent->state == UNREAD ? apply_profile(r, parent, s->depth)
                                                            : s->status;
}

static status apply_schema(reader *r) {
    r->current = NULL;
    for (size_t i = 0; i < r->shared.count; i++) {
        scanner *s = &r->shared.items[i];
        (is(scan_word(s, ""), "constant") ? scan_constant : scan_model)(r, s);
        TRY(s->status);
    }
    return SPRAT_OK;
}

static status apply_profile(reader *r, profile_text *t, int depth) {
    scanner *s = &t->text;
    t->state = READING;
    s->depth = depth;
    for (bool more = scan_accept_word(s, "inherits"); more && scan_descend(s);
         more = scan_accept(s, ",")) {
        TRY(apply_parent(r, t));
        s->depth = depth;
    }
    TRY(depth == 0 && s->status == SPRAT_OK ? apply_schema(r) : s->status);
    r->current = t;
    scan_expect(s, "{");
    while (block_goes_on(s)) {
        scan_profile_setting(r, s);
    }
    for (int list = 0; list < FEATURE_LISTS; list++) {
        inherit_features(t, list);
    }
    t->state = READ;
    return s->status ? s->status : list_push(&r->applied, t);
}

status apply_chosen_profile(reader *r, profile_text *chosen) {
    TRY(apply_profile(r, chosen, 0));
    for (int list = 0; list < FEATURE_LISTS; list++) {
        const feature_list *features = &chosen->features[list];
        if (features->ambiguous) {
            return fail(SPRAT_ERROR_ARGUMENT,
                        "'%s' inherits different %s from several profiles: name those that count, "
                        "as in '%s inherits a, b {}'",
                        chosen->name, list_names[list], list_names[list]);
        }
        for (int i = 0; i < features->count; i++) {
            TRY(list_push(&r->p->features[list], features->items[i]));
        }
    }
    return check_settings(r);
}

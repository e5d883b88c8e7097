#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_OPTIONS = 64, FIRST_LONG_CODE = 256 };

static const option_group general_options = {
    "General",
    (const option_spec[]){
        {"json", 0, NULL, "print the result as JSON"},
        {"limit", 0, "NAME=VALUE", "set a limit, such as memory=2G or milliseconds=500"},
        {"help", 'h', NULL, "print this help"},
        {0},
    },
};

static struct {
    const option_spec *spec;
    text_list values;
} known[MOST_OPTIONS];
static size_t known_count;
static text_list given_operands;

static void append(text_list *list, const char *text) {
    list->items = (const char **)grow((void *)list->items, list->count, sizeof *list->items);
    list->items[list->count++] = text;
}

static void print_group(const option_group *group) {
    printf("\n%s:\n", group->title);
    for (const option_spec *spec = group->options; spec->name; spec++) {
        const char *letter = spec->letter ? format_text("-%c,", spec->letter) : "";
        const char *form = format_text("--%s %s", spec->name, spec->value ? spec->value : "");
        printf("  %-3s %-22s %s\n", letter, form, spec->help);
    }
}

static void print_help(const command *chosen) {
    printf("Usage: sprat %s %s [OPTION]...\n\n%s\n", chosen->name, chosen->operands,
           chosen->details);
    for (size_t i = 0; chosen->groups[i]; i++) {
        print_group(chosen->groups[i]);
    }
    print_group(&general_options);
    printf("\nExamples:\n%s\n", chosen->examples);
}

static void learn(const option_group *group) {
    for (const option_spec *spec = group->options; spec->name; spec++) {
        known[known_count++].spec = spec;
    }
}

static _Noreturn void refuse_option(const command *chosen, const char *word) {
    const char *names[MOST_OPTIONS];
    for (size_t i = 0; i < known_count; i++) {
        names[i] = format_text("--%s", known[i].spec->name);
    }
    const char *name = format_text("%.*s", (int)strcspn(word, "="), word);
    die_of_usage("unknown option '%s'%s\nsee 'sprat %s --help'", word,
                 suggest(name, names, known_count), chosen->name);
}

static size_t index_of_code(int code) {
    size_t i = 0;
    while (code != known[i].spec->letter && code != FIRST_LONG_CODE + (int)i) {
        i++;
    }
    return i;
}

void parse_arguments(const command *chosen, int count, char **words) {
    for (size_t i = 0; chosen->groups[i]; i++) {
        learn(chosen->groups[i]);
    }
    learn(&general_options);
    struct option table[MOST_OPTIONS + 1] = {0};
    const char *letters = ":";
    for (size_t i = 0; i < known_count; i++) {
        const option_spec *spec = known[i].spec;
        table[i] = (struct option){.name = spec->name,
                                   .has_arg = spec->value ? required_argument : no_argument,
                                   .flag = NULL,
                                   .val = FIRST_LONG_CODE + (int)i};
        if (spec->letter) {
            letters = format_text("%s%c%s", letters, spec->letter, spec->value ? ":" : "");
        }
    }
    for (int code; (code = getopt_long(count, words, letters, table, NULL)) != -1;) {
        if (code == ':') {
            die_of_usage("%s needs a value", words[optind - 1]);
        }
        if (code == '?') {
            bool is_letter = optopt != 0 && optopt < FIRST_LONG_CODE;
            refuse_option(chosen, is_letter ? format_text("-%c", optopt) : words[optind - 1]);
        }
        append(&known[index_of_code(code)].values, optarg ? optarg : "");
    }
    for (int i = optind; i < count; i++) {
        append(&given_operands, words[i]);
    }
    if (option_given("help")) {
        print_help(chosen);
        close_file(stdout, "-");
        exit(EXIT_SUCCESS);
    }
}

text_list operands(void) {
    return given_operands;
}

text_list option_values(const char *name) {
    for (size_t i = 0; i < known_count; i++) {
        if (strcmp(known[i].spec->name, name) == 0) {
            return known[i].values;
        }
    }
    return (text_list){0};
}

const char *option_text(const char *name) {
    text_list values = option_values(name);
    return values.count ? values.items[values.count - 1] : NULL;
}

bool option_given(const char *name) {
    return option_values(name).count > 0;
}

int64_t option_integer(const char *name, int64_t fallback, int64_t least, int64_t most) {
    const char *text = option_text(name);
    if (!text) {
        return fallback;
    }
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || errno || value < least || value > most) {
        die_of_usage("--%s takes a whole number from %" PRId64 " to %" PRId64 ", not '%s'", name,
                     least, most, text);
    }
    return value;
}

double option_number(const char *name, double fallback) {
    const char *text = option_text(name);
    if (!text) {
        return fallback;
    }
    double value;
    parse_numbers(name, text, &value, 1);
    if (value < 0) {
        die_of_usage("--%s cannot be negative", name);
    }
    return value;
}

size_t option_choice(const char *name, const char *const *choices, size_t fallback) {
    const char *text = option_text(name);
    if (!text) {
        return fallback;
    }
    const char *all = "";
    size_t count = 0;
    for (; choices[count]; count++) {
        if (strcmp(choices[count], text) == 0) {
            return count;
        }
        all = format_text("%s%s%s", all, count ? ", " : "", choices[count]);
    }
    die_of_usage("--%s takes one of %s, not '%s'%s", name, all, text,
                 suggest(text, choices, count));
}

size_t parse_numbers(const char *option, const char *text, double *numbers, size_t most) {
    const char *next = text;
    for (size_t count = 0; count < most; count++) {
        char *end;
        numbers[count] = strtod(next, &end);
        if (end == next || !isfinite(numbers[count]) || (*end && *end != ',')) {
            break;
        }
        if (!*end) {
            return count + 1;
        }
        next = end + 1;
    }
    die_of_usage("--%s takes %s, not '%s'", option,
                 most == 1 ? "a number" : format_text("up to %zu numbers parted by commas", most),
                 text);
}

size_t parse_sizes(const char *option, const char *text, int64_t *sizes, size_t most) {
    const char *next = text;
    for (size_t count = 0; count < most && isdigit((unsigned char)*next); count++) {
        char *end;
        errno = 0;
        sizes[count] = strtoll(next, &end, 10);
        next = end + (*end == ',' || *end == 'x');
        if (errno) {
            break;
        }
        if (!*next) {
            return count + 1;
        }
    }
    die_of_usage("--%s takes up to %zu sizes, as in 224x224, not '%s'", option, most, text);
}

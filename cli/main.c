#include "options.h"

#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

extern const command bench_command;
extern const command convert_command;
extern const command eval_command;
extern const command info_command;
extern const command profile_command;
extern const command quantize_command;
extern const command rank_command;
extern const command run_command;
extern const command stream_command;
extern const command verify_command;

static const command *const commands[] = {
    &run_command,    &info_command,    &bench_command,    &profile_command, &verify_command,
    &stream_command, &convert_command, &quantize_command, &eval_command,    &rank_command,
};
enum { COMMAND_COUNT = sizeof commands / sizeof(command *) };

static void print_overview(FILE *file) {
    fputs("sprat runs neural networks and other models.\n\n"
          "Usage: sprat COMMAND [ARGUMENT]...\n\nCommands:\n",
          file);
    for (size_t i = 0; i < COMMAND_COUNT; i++) {
        fprintf(file, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    }
    fputs("\nExample:\n  sprat run model.onnx x=x.npy -o result.npz\n\n"
          "See 'sprat COMMAND --help' for each, and 'sprat --version'.\n",
          file);
}

static const command *find_command(const char *name) {
    const char *names[COMMAND_COUNT];
    for (size_t i = 0; i < COMMAND_COUNT; i++) {
        if (strcmp(commands[i]->name, name) == 0) {
            return commands[i];
        }
        names[i] = commands[i]->name;
    }
    die_of_usage("unknown command '%s'%s\nsee 'sprat --help'", name,
                 suggest(name, names, COMMAND_COUNT));
}

static int dispatch(int count, char **words) {
    if (count == 0) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(words[0], "--version") == 0) {
        printf("sprat %s (%s)\n", sprat_version(), sprat_isa());
        return EXIT_SUCCESS;
    }
    if (strcmp(words[0], "help") == 0 && count > 1) {
        parse_arguments(find_command(words[1]), 2, (char *[]){words[1], "--help", NULL});
    }
    if (strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0 ||
        strcmp(words[0], "help") == 0) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    const command *chosen = find_command(words[0]);
    parse_arguments(chosen, count, words);
    text_list limits = option_values("limit");
    for (size_t i = 0; i < limits.count; i++) {
        if (sprat_limits_parse(limits.items[i]) != SPRAT_OK) {
            die_of_usage("--limit: %s", sprat_last_error());
        }
    }
    return chosen->run();
}

int main(int argc, char **argv) {
    /* Names in models and in .npz files are UTF-8, whatever the user's locale. */
    setlocale(LC_CTYPE, "C.UTF-8");
    /* With this signal ignored, exceeding the limit on file size is a write error that can be
     * reported. */
    signal(SIGXFSZ, SIG_IGN);
    int code = dispatch(argc - 1, argv + 1);
    close_file(stdout, "-");
    return code;
}

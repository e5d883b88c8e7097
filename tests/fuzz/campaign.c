/* campaign SEEDS COUNT LAST_INPUT [TARGET...]
 *
 * Runs COUNT truncated or bit-flipped inputs of each kind, and prints what became of them. The same
 * seeds give the same inputs. If one breaks a promise, it is left in the file LAST_INPUT. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "trials.h"

static bool is_among(const char *name, char **names) {
    while (*names && strcmp(*names, name) != 0) {
        names++;
    }
    return *names != NULL;
}

int main(int count, char **arguments) {
    if (count < 4) {
        fputs("usage: campaign SEEDS COUNT LAST_INPUT [TARGET...]\n", stderr);
        return EXIT_FAILURE;
    }
    cap_time();
    printf("%-18s %-10s %6s %8s %9s %8s %12s\n", "input", "target", "seeds", "refused", "accepted",
           "ran too", "CPU seconds");
    for (const input_kind *kind = input_kinds; kind->name; kind++) {
        if (count > 4 && !is_among(kind->target, arguments + 4)) {
            continue;
        }
        printf("%-18s %-10s ", kind->name, kind->target);
        fflush(stdout);
        trials t = {.folder = arguments[1],
                    .kind = kind,
                    .count = strtol(arguments[2], NULL, 10),
                    .knows_grammar = false,
                    .last_input = arguments[3]};
        clock_t start = clock();
        trials_run(&t);
        printf("%6zu %8ld %9ld %8ld %12.0f\n", t.files, t.outcomes[REFUSED],
               t.outcomes[ACCEPTED] + t.outcomes[WORKED], t.outcomes[WORKED],
               (double)(clock() - start) / CLOCKS_PER_SEC);
    }
    return EXIT_SUCCESS;
}

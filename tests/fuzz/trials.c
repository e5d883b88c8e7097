#include "trials.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const input_kind input_kinds[] = {
    {"ONNX models", "model", "*.onnx"},
    {"NNEF text", "nnef", "*.nnef"},
    {"NNEF tensor files", "weights", "*.nnef"},
    {"tar", "archive", "*.tar"},
    {"gzipped tar", "archive", "*.tgz"},
    {"expressions", "expression", "*.txt"},
    {"rank profiles", "profile", "*.sd"},
    {"tensor literals", "value", "*.txt"},
    {"tensors as JSON", "value", "*.json"},
    {"binary tensors", "value", "*.bin"},
    {"frozen states", "frozen", "*.txt"},
#ifdef FUZZ_COMMAND
    {".npy", "npy", "*.npy"},
    {".npz", "npz", "*.npz"},
#endif
    {0},
};

sample_list samples_read(const char *folder, const char *target_name, const char *files) {
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/%s/%s", folder, target_name, files);
    glob_t found = {0};
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    sample_list list = {calloc(count + 1, sizeof(sample)), count};
    for (size_t i = 0; i < count; i++) {
        FILE *file = fopen(found.gl_pathv[i], "rb");
        require(file != NULL, "a sample can be opened");
        list.items[i].size = fread(list.items[i].data, 1, LONGEST_INPUT, file);
        fclose(file);
    }
    globfree(&found);
    return list;
}

static void keep(int file, const mutation *m) {
    if (file >= 0) {
        require(pwrite(file, m->data, m->size, 0) == (ssize_t)m->size &&
                    ftruncate(file, (off_t)m->size) == 0,
                "the input is kept");
    }
}

static void try_changes(trials *t, const sample *files) {
    const target *tested = target_named(t->kind->target);
    int kept = t->last_input ? open(t->last_input, O_WRONLY | O_CREAT, 0644) : -1;
    uint8_t data[LONGEST_INPUT];
    mutation m = {
        .data = data, .size = 0, .capacity = sizeof data, .seed = 1, .change_bytes = damage};
    for (long done = 0, turn = 0; done < t->count; turn++) {
        const sample *file = &files[(size_t)turn % t->files];
        const sample *donor = &files[draw(&m.seed, t->files)];
        memcpy(data, file->data, file->size);
        m.size = file->size;
        m.donor = donor->data;
        m.donor_size = donor->size;
        (t->knows_grammar ? tested->mutate : tested->change)(&m);
        /* Two flips can undo each other, and some edits find nothing to work on. */
        if (m.size == file->size && memcmp(data, file->data, m.size) == 0) {
            continue;
        }
        done++;
        keep(kept, &m);
        t->outcomes[target_run(tested, data, m.size)]++;
    }
    if (kept >= 0) {
        close(kept);
        remove(t->last_input);
    }
}

void trials_run(trials *t) {
    sample_list files = samples_read(t->folder, t->kind->target, t->kind->files);
    t->files = files.count;
    require(t->files > 0, "each kind of input has files");
    try_changes(t, files.items);
    free(files.items);
}

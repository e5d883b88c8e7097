/* Making a packed form of weights, or mapping it from the folder of the option `cache`. */
#pragma once

#include "kernels/matrix/gemm.h"
#include "tensor/tensor.h"

/* A form is stored with offsets in the place of its pointers. */
typedef struct relinking {
    char *form;
    bool restores; /* offsets become pointers again */
} relinking;

/* `pointer` is the address of one that leads into the form. */
void relink_pointer(relinking r, void *pointer);
void relink_matrix(relinking r, gemm_b *b);

typedef struct form_recipe {
    const char *cache; /* the folder, or NULL */
    size_t most_bytes;
    /* Fills the form, and gives how many bytes it took. */
    size_t (*pack)(const void *context, void *form);
    void (*relink)(const void *context, relinking r);
    const void *context;
    /* All that the form depends on: some constants or NULL, and bytes with no address in them. */
    const tensor *sources[3];
    const void *key;
    size_t key_size;
} form_recipe;

/* The form is freed with slab_free(). */
status form_create(const form_recipe *recipe, void **form);

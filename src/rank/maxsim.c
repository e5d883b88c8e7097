#include "rank/maxsim.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/os/machine.h"
#include "base/watch.h"
#include "kernels/cast.h"
#include "kernels/similarity/similarity.h"
#include "model/handover.h"

typedef struct collection {
    const sprat_documents *documents;
    bool listed; /* each document is a tensor */
    int64_t count;
    size_t row_bytes;
} collection;

static vector_set document_at(const void *context, int64_t index) {
    const collection *c = context;
    const sprat_documents *d = c->documents;
    int64_t id = d->ids ? d->ids[index] : index;
    if (c->listed) {
        return (vector_set){.data = d->tensors[id].data, .count = d->tensors[id].shape[0]};
    }
    int64_t first = d->offsets ? d->offsets[id] : id * d->tensors->shape[1];
    int64_t count = d->offsets ? d->offsets[id + 1] - first : d->tensors->shape[1];
    return (vector_set){.data = (const char *)d->tensors->data + (size_t)first * c->row_bytes,
                        .count = count};
}

static bool is_bytes(dtype type) {
    return type == SPRAT_I8 || type == SPRAT_U8;
}

static status check_vectors(const sprat_tensor *t, int rank, sprat_metric metric) {
    bool floats = t->dtype == SPRAT_F32 || dtype_is_half(t->dtype);
    if (!is_bytes(t->dtype) && (!floats || metric != SPRAT_METRIC_DOT)) {
        return fail(SPRAT_ERROR_ARGUMENT, "the elements are %s, but must be %s",
                    dtype_label(t->dtype).text,
                    metric == SPRAT_METRIC_DOT ? "float32, float16, bfloat16, int8 or uint8"
                                               : "packed bits, as int8 or uint8");
    }
    if (t->rank != rank || !t->shape) {
        return fail(SPRAT_ERROR_ARGUMENT, "expected %d axes, but there are %d", rank, t->rank);
    }
    int64_t count = 0;
    TRY(shape_count(rank, t->shape, &count));
    if (count > 0 && (!t->data || (uintptr_t)t->data % dtype_size(t->dtype) != 0)) {
        return fail(SPRAT_ERROR_ARGUMENT, "the data is NULL or not aligned");
    }
    return SPRAT_OK;
}

static status check_document(const collection *c, const similarity *s, int64_t id) {
    const sprat_documents *d = c->documents;
    if (id < 0 || id >= c->count) {
        return fail(SPRAT_ERROR_ARGUMENT, "there is no such id among the %" PRId64, c->count);
    }
    if (d->offsets && (d->offsets[id] < 0 || d->offsets[id] > d->offsets[id + 1] ||
                       d->offsets[id + 1] > d->tensors->shape[0])) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "its offsets are %" PRId64 " and %" PRId64 ", but must rise from 0 to %" PRId64,
                    d->offsets[id], d->offsets[id + 1], d->tensors->shape[0]);
    }
    if (!c->listed) {
        return SPRAT_OK;
    }
    const sprat_tensor *t = &d->tensors[id], *first = d->tensors;
    TRY(check_vectors(t, 2, s->metric));
    if (t->dtype != first->dtype || t->shape[1] != first->shape[1]) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "its vectors are %s[%" PRId64 "], but the first document's are %s[%" PRId64 "]",
                    dtype_name(t->dtype), t->shape[1], dtype_name(first->dtype), first->shape[1]);
    }
    return SPRAT_OK;
}

static status describe_vectors(collection *c, const sprat_maxsim_options *options, similarity *s) {
    const sprat_documents *d = c->documents;
    const sprat_tensor *t = d->tensors;
    c->listed = !d->offsets && (d->tensor_count > 1 || t->rank != 3);
    status checked = check_vectors(t, c->listed || d->offsets ? 2 : 3, s->metric);
    if (checked != SPRAT_OK) {
        return fail_within(checked, c->listed ? "document 0" : "the documents");
    }
    c->count = d->offsets  ? (int64_t)d->offset_count - 1
               : c->listed ? (int64_t)d->tensor_count
                           : t->shape[0];
    int64_t size = t->shape[t->rank - 1];
    if (s->metric == SPRAT_METRIC_DOT && is_bytes(t->dtype) && size * 8 == s->depth) {
        s->bits = options->little_endian_bits ? BITS_LITTLE : BITS_BIG;
    } else if (size != s->depth) {
        return fail(SPRAT_ERROR_SHAPE,
                    "the query's vectors have %" PRId64
                    " elements, but the documents' have %" PRId64,
                    s->depth, size);
    }
    s->set_type = t->dtype;
    s->row_bytes = c->row_bytes = (size_t)size * dtype_size(t->dtype);
    return SPRAT_OK;
}

/* Only the chosen documents are looked at, so that a large index stays on its disk. */
static status describe_documents(collection *c, const sprat_maxsim_options *options,
                                 similarity *s) {
    const sprat_documents *d = c->documents;
    if (d->offsets && (d->tensor_count != 1 || d->offset_count == 0)) {
        return fail(SPRAT_ERROR_ARGUMENT, "offsets go with one matrix, and are one more in number "
                                          "than its documents");
    }
    TRY(d->tensor_count > 0 ? describe_vectors(c, options, s) : SPRAT_OK);
    s->set_count = d->ids ? (int64_t)d->id_count : c->count;
    for (int64_t i = 0; i < s->set_count; i++) {
        int64_t id = d->ids ? d->ids[i] : i;
        status checked = check_document(c, s, id);
        if (checked != SPRAT_OK) {
            return fail_within(checked, "document %" PRId64, id);
        }
        s->vector_count += document_at(c, i).count;
    }
    return SPRAT_OK;
}

/* There is no model to own the threads, so the last call's pool is kept for the next. */
static _Atomic(thread_pool *) idle_pool;

static __attribute__((destructor)) void release_idle_pool(void) {
    pool_release(atomic_exchange(&idle_pool, NULL));
}

static status borrow_pool(int threads, thread_pool **pool) {
    *pool = threads == 1 ? NULL : atomic_exchange(&idle_pool, NULL);
    if (pool_threads(*pool) == threads) {
        return SPRAT_OK;
    }
    pool_release(*pool);
    *pool = NULL;
    return pool_create(threads, pool);
}

static status score(similarity *s, const sprat_tensor *query, int threads) {
    thread_pool *pool = NULL;
    TRY(borrow_pool(threads, &pool));
    size_t bytes = similarity_scratch_bytes(s) * (size_t)pool_threads(pool);
    bool widens = s->metric == SPRAT_METRIC_DOT && query->dtype != SPRAT_F32;
    int64_t elements = widens ? s->query_count * s->depth : 0;
    char *memory = mem_alloc_aligned(bytes + (size_t)elements * sizeof(float));
    status result = memory ? SPRAT_OK : fail_memory();
    if (memory) {
        if (widens) {
            cast_row(SPRAT_F32, memory + bytes, query->dtype, query->data, elements);
        }
        s->queries = widens ? memory + bytes : query->data;
        if (watch_poll() == SPRAT_OK) {
            similarity_run(s, memory, pool);
        }
        result = watch_status();
        mem_free(memory);
    }
    pool_release(pool ? atomic_exchange(&idle_pool, pool) : NULL);
    return result;
}

status maxsim(const sprat_tensor *query, const sprat_documents *documents,
              const sprat_maxsim_options *options, sprat_tensor *scores) {
    status result = check_vectors(query, 2, options->metric);
    if (result != SPRAT_OK) {
        return fail_within(result, "the query");
    }
    if (query->shape[1] < 1 || query->shape[1] > MOST_SIMILARITY_DEPTH) {
        return fail(SPRAT_ERROR_LIMIT, "vectors must have from 1 to %d elements, not %" PRId64,
                    MOST_SIMILARITY_DEPTH, query->shape[1]);
    }
    collection c = {.documents = documents};
    similarity s = {.metric = options->metric,
                    .depth = query->shape[1],
                    .query_count = query->shape[0],
                    .set_at = document_at,
                    .context = &c};
    TRY(describe_documents(&c, options, &s));
    view shape = view_dense(SPRAT_F64, 1, &s.set_count, NULL);
    TRY(handover_create(&shape, scores));
    s.sums = scores->data;
    result = score(&s, query, options->threads ? options->threads : machine_threads());
    if (result != SPRAT_OK) {
        handover_free(scores);
    }
    return result;
}

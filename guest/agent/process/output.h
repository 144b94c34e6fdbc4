/* The output of one command, on its way to any number of readers, in bounded memory.
 *
 * With no reader it is dropped. With readers, each gets every byte from when it joined, and the
 * command is held back while the slowest is a whole window behind. But a reader that keeps a faster
 * one waiting for OUTPUT_STALL_MS is cut off. */
#pragma once

#include "common/loop/task.h"

enum {
    OUTPUT_CHUNK_MAX = 64 << 10,
    OUTPUT_WINDOW = 1 << 20,
    OUTPUT_STALL_MS = 2000,
};

enum output_stream {
    OUTPUT_STDOUT,
    OUTPUT_STDERR,
    OUTPUT_STREAM_COUNT
};

struct output_chunk {
    struct output_chunk *next;
    enum output_stream stream;
    size_t readers; /* that have yet to finish with it */
    size_t size;
    uint8_t data[];
};

struct output_reader {
    struct task_signal wake; /* notified when there may be something new */
    bool cut_off;
    /* Private. */
    LIST_ENTRY(output_reader) link;
    struct output *output;
    struct output_chunk *lent, *next;
    size_t backlog;
};

/* Takes the descriptors, of which -1 is none. `on_end` is called from the loop when both have
 * ended, after which it is safe to free the output. */
struct output *output_new(int stdout_fd, int stderr_fd, void (*on_end)(void *), void *context);
/* It must have no readers. */
void output_free(struct output *output);

/* Takes in what has been written so far; whatever is written later is dropped. `remark`, unless it
 * is NULL, ends the standard error. */
void output_seal(struct output *output, const char *remark);
bool output_sealed(const struct output *output);

void output_join(struct output *output, struct output_reader *reader);
void output_leave(struct output_reader *reader);
/* The reader's next chunk, which lasts until its next call; or NULL if there is none yet. */
const struct output_chunk *output_next(struct output_reader *reader);

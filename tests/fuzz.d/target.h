/* What a fuzz target is, and what it is written with. libFuzzer runs the targets through main.c,
 * and tests/unit/fuzz replays their seeds. */
#pragma once

#include <event2/buffer.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/error.h"
#include "common/base/text.h"

struct input {
    const uint8_t *data;
    size_t size;
};

struct fuzz_target {
    const char *name;
    const char *files; /* those whose lines it should reach, parted by spaces */
    /* Returns whether the code under test accepted the input, and aborts if an invariant broke. */
    bool (*run)(struct input input);
    /* Makes inputs, with the seed_ functions. */
    void (*seed)(void);
};

/* Each list ends with an empty target. */
extern const struct fuzz_target device_targets[], machine_targets[], http_targets[],
    archive_targets[], network_targets[], text_targets[], cluster_targets[], api_targets[];
/* NULL after the last. */
const struct fuzz_target *fuzz_target_at(size_t index);

#define require(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
__attribute__((noreturn)) void fuzz_fail(const char *file, int line, const char *condition);

/* Up to `size` bytes off the front. */
struct input input_cut(struct input *input, size_t size);
/* The same into `out`, with zeros for those that are missing. */
void input_take(struct input *input, void *out, size_t size);
uint8_t input_byte(struct input *input);
/* Up to the first NUL, on the heap. */
char *input_text(struct input input);
/* These files are in memory. */
int input_file(struct input input);
int empty_file(void);
/* A peer that sends the input, at most `piece` bytes at a time, and takes whatever it is sent. */
struct transport *input_transport(struct input input, size_t piece);

/* Writes down what a parser makes of the input, when it gets `piece` bytes at a time. */
typedef bool fuzz_reader(struct input input, size_t piece, struct evbuffer *notes);
/* Requires the same verdict and notes for the whole input and for small pieces, whose size its
 * first byte picks. */
bool same_in_pieces(fuzz_reader *read, struct input input);
bool same_notes(struct evbuffer *a, struct evbuffer *b);

/* Gives each of the target's seeds to `use`, with the verdict that it should get. */
typedef void seed_user(struct input seed, bool good, void *context);
void fuzz_seeds(const struct fuzz_target *target, seed_user *use, void *context);

/* These add to the seed in the making. */
void seed_add(const void *data, size_t size);
void seed_add_message(const void *message);
void seed_add_file(int fd);
#define seed_add_value(...) seed_add(&(__VA_ARGS__), sizeof(__VA_ARGS__))
#define seed_add_literal(text) seed_add(text, sizeof(text) - 1)
/* Ends it. `good` says that it must be accepted, and else it must be refused. */
void seed_end(bool good);
#define seed_good(text) (seed_add_literal(text), seed_end(true))
#define seed_bad(text) (seed_add_literal(text), seed_end(false))

/* What a fuzz target is, and what it is written with. libFuzzer runs it through main.c. */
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
    const char *files; /* those whose lines it should reach, as patterns parted by spaces */
    /* Returns whether the code under test accepted the input, and aborts if an invariant broke. */
    bool (*run)(struct input input);
    /* Makes inputs, with the seed_ functions. */
    void (*seed)(void);
};

/* The program's targets, and then NULL. */
const struct fuzz_target *fuzz_target_at(size_t index);

#define require(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
__attribute__((noreturn)) void fuzz_fail(const char *file, int line, const char *condition);

/* Has the linker give `stand_in` to every other file that refers to `name`. */
#define REPLACE(name, stand_in)                                                                    \
    _Static_assert(__builtin_types_compatible_p(typeof(name), typeof(stand_in)), #name);           \
    extern typeof(name) __wrap_##name __attribute__((alias(#stand_in)))
/* For a function that returns a bool, an int or nothing: it only returns `value`. */
#define REPLACE_WITH(name, value)                                                                  \
    int __wrap_##name(void)                                                                        \
    {                                                                                              \
        return value;                                                                              \
    }                                                                                              \
    extern typeof(name) name

/* From now on, so much CPU time without another call counts as a hang. */
void fuzz_watch_cpu(void);

#define input_literal(text) ((struct input){(const uint8_t *)(text), sizeof(text) - 1})
/* What a buffer holds, until that changes. */
struct input input_of(struct evbuffer *buffer);
/* Up to `size` bytes off the front. */
struct input input_cut(struct input *input, size_t size);
/* All up to `mark`, which is dropped. */
struct input input_until(struct input *input, char mark);
/* `size` bytes into `out`, with zeros for those that are missing. */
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
/* With ' for ". */
void seed_add_json(const char *text);
void seed_add_file(int fd);
#define seed_add_value(...) seed_add(&(__VA_ARGS__), sizeof(__VA_ARGS__))
#define seed_add_literal(text) seed_add(text, sizeof(text) - 1)
/* Ends it. `good` says that it must be accepted, and else it must be refused. */
void seed_end(bool good);
#define seed_good(text) (seed_add_literal(text), seed_end(true))
#define seed_bad(text) (seed_add_literal(text), seed_end(false))

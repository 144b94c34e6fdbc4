#include "guest/agent/process/output.h"

#include <criterion/criterion.h>
#include <fcntl.h>

#include "common/loop/loop.h"

enum {
    READER_COUNT = 3,
    PIECE_MAX = 40000
};

struct model {
    struct output_reader reader;
    bool joined;
    size_t position; /* in the whole stream, once its first chunk has shown that */
};

static void ignore_end(void *context)
{
    (void)context;
}

/* The stream is 64-bit words that count up, so any chunk tells where it belongs. */
static void read_one(struct model *model)
{
    const struct output_chunk *chunk = output_next(&model->reader);
    for (size_t at = 0; chunk && at < chunk->size; at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, chunk->data + at, sizeof(word));
        if (model->position && word != model->position + 1)
            cr_assert_fail("%zu is followed by %zu", model->position, (size_t)word);
        model->position = word;
    }
}

static void write_some(int fd, uint64_t *written, size_t count)
{
    static uint64_t words[PIECE_MAX / sizeof(uint64_t)];
    for (size_t i = 0; i < count; i++)
        words[i] = *written + 1 + i;
    ssize_t size = write(fd, words, count * sizeof(uint64_t));
    *written += (uint64_t)MAX(size, 0) / sizeof(uint64_t);
}

Test(output, readers_that_come_and_go_each_get_an_unbroken_run_in_bounded_memory)
{
    int ends[2];
    cr_assert(pipe2(ends, O_NONBLOCK) == 0);
    struct output *output = output_new(ends[0], -1, ignore_end, NULL);
    struct model models[READER_COUNT] = {0};
    uint64_t written = 0;
    size_t longest = 0;
    for (unsigned step = 0, seed = 1; step < 6000; step++) {
        struct model *model = &models[rand_r(&seed) % READER_COUNT];
        write_some(ends[1], &written, 1 + rand_r(&seed) % (PIECE_MAX / sizeof(uint64_t)));
        event_base_loop(loop_base(), EVLOOP_NONBLOCK | EVLOOP_ONCE);
        if (!model->joined) {
            *model = (struct model){.joined = true};
            output_join(output, &model->reader);
        } else if (rand_r(&seed) % 200 == 0) {
            output_leave(&model->reader);
            model->joined = false;
        } else {
            read_one(model);
            longest = MAX(longest, model->reader.backlog);
        }
    }
    cr_assert(longest > OUTPUT_WINDOW / 2 && longest < OUTPUT_WINDOW + 2 * OUTPUT_CHUNK_MAX);

    output_seal(output, NULL);
    for (struct model *model = models; model < models + READER_COUNT; model++) {
        while (model->joined && model->reader.next)
            read_one(model);
        cr_assert(!model->joined || model->reader.cut_off || model->position == written);
        if (model->joined)
            output_leave(&model->reader);
    }
    output_free(output);
    close(ends[1]);
}

#include "guest/agent/process/output.h"

#include <string.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/loop/loop.h"

enum {
    /* The most that a pipe can hold, unless root raises the system's limit. */
    SEAL_BYTES_MAX = 1 << 20
};

struct source {
    struct output *output;
    int fd;
    struct event *readable;
};

struct output {
    struct source sources[OUTPUT_STREAM_COUNT];
    LIST_HEAD(, output_reader) readers;
    struct output_chunk *newest; /* NULL once it has been freed */
    struct event *stall;
    bool paused, sealed;
    void (*on_end)(void *);
    void *context;
};

static size_t cost(const struct output_chunk *chunk)
{
    return sizeof(*chunk) + chunk->size;
}

static void set_paused(struct output *output, bool paused)
{
    output->paused = paused;
    for (size_t i = 0; i < OUTPUT_STREAM_COUNT; i++) {
        struct event *readable = output->sources[i].readable;
        if (readable && paused)
            event_del(readable);
        else if (readable)
            event_add(readable, NULL);
    }
    struct timeval patience = loop_interval(OUTPUT_STALL_MS * time_scale());
    if (paused)
        event_add(output->stall, &patience);
    else
        event_del(output->stall);
}

static void regulate(struct output *output)
{
    size_t longest = 0;
    struct output_reader *reader;
    LIST_FOREACH (reader, &output->readers, link)
        longest = MAX(longest, reader->backlog);
    bool pause = !output->sealed && longest > (output->paused ? OUTPUT_WINDOW / 2 : OUTPUT_WINDOW);
    if (pause != output->paused)
        set_paused(output, pause);
}

static void release(struct output *output, struct output_chunk *chunk)
{
    if (!chunk || --chunk->readers > 0)
        return;
    if (output->newest == chunk)
        output->newest = NULL;
    free(chunk);
}

static void drop_backlog(struct output_reader *reader)
{
    for (struct output_chunk *chunk; (chunk = reader->next);) {
        reader->next = chunk->next;
        release(reader->output, chunk);
    }
    reader->backlog = 0;
}

static void cut_off_laggards(evutil_socket_t fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct output *output = argument;
    struct output_reader *reader;
    bool starved = false;
    LIST_FOREACH (reader, &output->readers, link)
        starved |= !reader->cut_off && reader->backlog == 0;
    LIST_FOREACH (reader, &output->readers, link)
        if (starved && reader->backlog > OUTPUT_WINDOW / 2) {
            reader->cut_off = true;
            drop_backlog(reader);
            task_signal_notify(&reader->wake);
        }
    regulate(output);
}

static void publish(struct output *output, enum output_stream stream, const void *data, size_t size)
{
    struct output_chunk *chunk = NULL;
    struct output_reader *reader;
    LIST_FOREACH (reader, &output->readers, link) {
        if (reader->cut_off)
            continue;
        if (!chunk) {
            chunk = xmalloc(sizeof(*chunk) + size);
            *chunk = (struct output_chunk){.stream = stream, .size = size};
            memcpy(chunk->data, data, size);
            if (output->newest)
                output->newest->next = chunk;
            output->newest = chunk;
        }
        chunk->readers++;
        reader->backlog += cost(chunk);
        if (!reader->next)
            reader->next = chunk;
        task_signal_notify(&reader->wake);
    }
}

/* As read does. A terminal ends with EIO. */
static ssize_t take_in(struct source *source)
{
    static uint8_t buffer[OUTPUT_CHUNK_MAX];
    struct output *output = source->output;
    ssize_t count = read(source->fd, buffer, sizeof(buffer));
    if (count > 0 && !output->sealed)
        publish(output, (enum output_stream)(source - output->sources), buffer, (size_t)count);
    return count;
}

static void close_source(struct source *source)
{
    if (source->readable)
        event_free(take_pointer(&source->readable));
    close_fd(&source->fd);
}

static void on_readable(evutil_socket_t fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct source *source = argument;
    struct output *output = source->output;
    ssize_t count = take_in(source);
    if (count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR))) {
        regulate(output);
        return;
    }
    close_source(source);
    if (output->sources[OUTPUT_STDOUT].fd < 0 && output->sources[OUTPUT_STDERR].fd < 0)
        output->on_end(output->context);
}

struct output *output_new(int stdout_fd, int stderr_fd, void (*on_end)(void *), void *context)
{
    struct output *output = xnew(struct output);
    output->on_end = on_end;
    output->context = context;
    output->stall = event_new(loop_base(), -1, EV_PERSIST, cut_off_laggards, output);
    for (size_t i = 0; i < OUTPUT_STREAM_COUNT; i++) {
        struct source *source = &output->sources[i];
        source->output = output;
        source->fd = i == OUTPUT_STDOUT ? stdout_fd : stderr_fd;
        if (source->fd >= 0)
            source->readable =
                event_new(loop_base(), source->fd, EV_READ | EV_PERSIST, on_readable, source);
    }
    set_paused(output, false);
    return output;
}

void output_free(struct output *output)
{
    for (size_t i = 0; i < OUTPUT_STREAM_COUNT; i++)
        close_source(&output->sources[i]);
    event_free(output->stall);
    free(output);
}

void output_seal(struct output *output, const char *remark)
{
    for (size_t i = 0; i < OUTPUT_STREAM_COUNT; i++) {
        struct source *source = &output->sources[i];
        ssize_t count = 0;
        for (ssize_t taken = 0; source->fd >= 0 && taken < SEAL_BYTES_MAX; taken += count)
            if ((count = take_in(source)) <= 0)
                break;
    }
    if (remark)
        publish(output, OUTPUT_STDERR, remark, strlen(remark));
    output->sealed = true;
    regulate(output);
    struct output_reader *reader;
    LIST_FOREACH (reader, &output->readers, link)
        task_signal_notify(&reader->wake);
}

bool output_sealed(const struct output *output)
{
    return output->sealed;
}

void output_join(struct output *output, struct output_reader *reader)
{
    *reader = (struct output_reader){.output = output};
    LIST_INSERT_HEAD(&output->readers, reader, link);
}

void output_leave(struct output_reader *reader)
{
    release(reader->output, take_pointer(&reader->lent));
    drop_backlog(reader);
    LIST_REMOVE(reader, link);
    regulate(reader->output);
}

const struct output_chunk *output_next(struct output_reader *reader)
{
    release(reader->output, reader->lent);
    reader->lent = reader->next;
    if (reader->lent) {
        reader->next = reader->lent->next;
        reader->backlog -= cost(reader->lent);
        regulate(reader->output);
    }
    return reader->lent;
}

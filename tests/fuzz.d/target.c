#include "tests/fuzz.d/target.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "common/base/file.h"
#include "common/base/message.h"
#include "common/http/transport.h"

enum {
    CPU_SECONDS_PER_INPUT = 25
};

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

void fuzz_watch_cpu(void)
{
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = CPU_SECONDS_PER_INPUT}, NULL);
}

struct input input_of(struct evbuffer *buffer)
{
    return (struct input){evbuffer_pullup(buffer, -1) ?: (const uint8_t *)"",
                          evbuffer_get_length(buffer)};
}

struct input input_cut(struct input *input, size_t size)
{
    struct input front = {input->data, MIN(size, input->size)};
    input->data += front.size;
    input->size -= front.size;
    return front;
}

struct input input_until(struct input *input, char mark)
{
    const uint8_t *found = memchr(input->data, mark, input->size);
    struct input front = input_cut(input, found ? (size_t)(found - input->data) : SIZE_MAX);
    input_cut(input, 1);
    return front;
}

void input_take(struct input *input, void *out, size_t size)
{
    struct input front = input_cut(input, size);
    memset(mempcpy(out, front.data, front.size), 0, size - front.size);
}

uint8_t input_byte(struct input *input)
{
    uint8_t byte;
    input_take(input, &byte, 1);
    return byte;
}

char *input_text(struct input input)
{
    auto_free char *padded = xmalloc(input.size + 1);
    input_take(&input, padded, input.size + 1);
    return xstrdup(padded);
}

int empty_file(void)
{
    int fd = memfd_create("fuzz", MFD_CLOEXEC);
    require(fd >= 0);
    return fd;
}

int input_file(struct input input)
{
    int fd = empty_file();
    require(file_write_at(fd, input.data, input.size, 0));
    return fd;
}

struct peer {
    struct input input;
    size_t piece;
    int fd; /* keeps the socket from hanging up */
};

static ssize_t peer_read(struct transport *transport, void *data, size_t size, short *wait_for)
{
    (void)wait_for;
    struct peer *peer = transport->state;
    /* Other tasks get to answer before it hangs up. */
    for (int turn = 0; turn < 4 && peer->input.size == 0 && task_inside(); turn++)
        task_sleep(0);
    size = MIN(size, MIN(peer->piece, peer->input.size));
    input_take(&peer->input, data, size);
    return (ssize_t)size;
}

static ssize_t peer_write(struct transport *transport, const struct iovec *parts, int count,
                          short *wait_for)
{
    (void)transport, (void)wait_for;
    size_t size = 0;
    for (int i = 0; i < count; i++)
        size += parts[i].iov_len;
    return (ssize_t)size;
}

static void peer_end_writing(struct transport *transport)
{
    (void)transport;
}

static void peer_release(struct transport *transport)
{
    auto_free struct peer *peer = transport->state;
    close(peer->fd);
}

struct transport *input_transport(struct input input, size_t piece)
{
    static const struct transport_ops ops = {peer_read, peer_write, peer_end_writing, peer_release};
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    struct transport *transport = transport_new(ends[0]);
    transport->ops = &ops;
    transport->state = xmemdup(&(struct peer){input, piece, ends[1]}, sizeof(struct peer));
    return transport;
}

bool same_notes(struct evbuffer *a, struct evbuffer *b)
{
    size_t size = evbuffer_get_length(a);
    return size == evbuffer_get_length(b) &&
           (size == 0 || memcmp(evbuffer_pullup(a, -1), evbuffer_pullup(b, -1), size) == 0);
}

bool same_in_pieces(fuzz_reader *read, struct input input)
{
    size_t piece = input_byte(&input) ?: 1;
    struct evbuffer *whole = evbuffer_new(), *parted = evbuffer_new();
    bool accepted = read(input, SIZE_MAX, whole);
    require(read(input, piece, parted) == accepted);
    require(same_notes(whole, parted));
    evbuffer_free(whole);
    evbuffer_free(parted);
    return accepted;
}

static struct {
    struct evbuffer *draft;
    seed_user *use;
    void *context;
} seeds;

void fuzz_seeds(const struct fuzz_target *target, seed_user *use, void *context)
{
    seeds.draft = evbuffer_new();
    seeds.use = use;
    seeds.context = context;
    target->seed();
    evbuffer_free(seeds.draft);
}

void seed_add(const void *data, size_t size)
{
    evbuffer_add(seeds.draft, data, size);
}

void seed_add_message(const void *message)
{
    size_t size;
    auto_free uint8_t *packed = message_pack(message, &size);
    seed_add(packed, size);
}

void seed_add_json(const char *text)
{
    for (; *text; text++)
        seed_add(*text == '\'' ? "\"" : text, 1);
}

void seed_add_file(int fd)
{
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    auto_free uint8_t *content = xmalloc(size);
    require(file_read_at(fd, content, size, 0));
    seed_add(content, size);
}

void seed_end(bool good)
{
    size_t size = evbuffer_get_length(seeds.draft);
    auto_free uint8_t *seed = xmalloc(size);
    evbuffer_remove(seeds.draft, seed, size);
    seeds.use((struct input){seed, size}, good, seeds.context);
}

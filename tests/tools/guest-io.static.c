/* usage: guest-io ADDRESS HOST PORT
 * Process 1 of a guest whose disk and network are being timed. It gives eth0 the address, connects
 * to the host, and does each job that arrives there. The answer is the nanoseconds that it took.
 * TCP jobs use that same connection, and disk jobs /dev/vda, past the page cache. */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"

enum {
    BLOCK_BYTES = 4096,
    DEPTH_MAX = 64
};

/* tests/benchmarks/guest_io.py has the same list. */
enum kind {
    APPEND, /* where the disk has not been written. The other disk jobs stay within that part */
    READ,
    WRITE_RANDOM,
    READ_RANDOM,
    SEND,
    RECEIVE,
    EXCHANGE,
};

/* `count` requests of `size` bytes, `depth` at a time. */
struct job {
    uint32_t kind, size, depth, count;
};

static _Alignas(BLOCK_BYTES) char buffer[MIB];
static int disk, host;
static aio_context_t requests;
static uint64_t written;

static uint64_t choose_offset(const struct job *job, uint32_t number)
{
    if (job->kind == APPEND) {
        written += job->size;
        return written - job->size;
    }
    uint64_t index = job->kind == READ ? number : (uint64_t)random();
    return index % (written / job->size) * job->size;
}

/* Each block starts with its own offset, so that a read of the wrong one is noticed. */
static void stamp_or_check(const struct iocb *request, bool stamp)
{
    for (uint64_t at = 0; at < request->aio_nbytes; at += BLOCK_BYTES) {
        char *block = buffer + request->aio_data * request->aio_nbytes + at;
        uint64_t offset = (uint64_t)request->aio_offset + at;
        if (stamp)
            memcpy(block, &offset, sizeof(offset));
        else if (memcmp(block, &offset, sizeof(offset)) != 0)
            errx(1, "the block at %lu is wrong", offset);
    }
}

static void use_disk(const struct job *job)
{
    bool writing = job->kind == APPEND || job->kind == WRITE_RANDOM;
    struct iocb slots[DEPTH_MAX], *idle[DEPTH_MAX];
    long idle_count = job->depth;
    for (uint32_t i = 0; i < job->depth; i++) {
        idle[i] = &slots[i];
        slots[i] = (struct iocb){
            .aio_data = i,
            .aio_lio_opcode = writing ? IOCB_CMD_PWRITE : IOCB_CMD_PREAD,
            .aio_fildes = (uint32_t)disk,
            .aio_buf = (uintptr_t)buffer + (size_t)i * job->size,
            .aio_nbytes = job->size,
        };
    }
    for (uint32_t begun = 0, done = 0; done < job->count; done += (uint32_t)idle_count) {
        long batch = MIN(idle_count, (long)(job->count - begun));
        for (long i = 0; i < batch; i++) {
            idle[i]->aio_offset = (int64_t)choose_offset(job, begun++);
            if (writing)
                stamp_or_check(idle[i], true);
        }
        struct io_event events[DEPTH_MAX];
        if (syscall(SYS_io_submit, requests, batch, idle) != batch ||
            (idle_count = syscall(SYS_io_getevents, requests, 1L, DEPTH_MAX, events, NULL)) < 0)
            err(1, "use the disk");
        for (long i = 0; i < idle_count; i++) {
            idle[i] = &slots[events[i].data];
            if (events[i].res != job->size)
                errx(1, "a disk request gave %lld", events[i].res);
            if (!writing)
                stamp_or_check(idle[i], false);
        }
    }
}

static void transmit(const void *data, size_t size)
{
    if (!file_write_all(host, data, size))
        err(1, "send");
}

static void receive(void *data, size_t size)
{
    if (recv(host, data, size, MSG_WAITALL) != (ssize_t)size)
        err(1, "receive");
}

/* One byte the other way starts a stream from the host, and acknowledges one to it. */
static void use_network(const struct job *job)
{
    if (job->kind == RECEIVE)
        transmit(buffer, 1);
    for (uint32_t i = 0; i < job->count; i++) {
        if (job->kind != RECEIVE)
            transmit(buffer, job->size);
        if (job->kind != SEND)
            receive(buffer, job->size);
    }
    if (job->kind == SEND)
        receive(buffer, 1);
}

static struct sockaddr socket_address(const char *text, int64_t port)
{
    union {
        struct sockaddr_in internet;
        struct sockaddr any;
    } address = {.internet = {AF_INET, htons((uint16_t)port), {inet_addr(text)}}};
    return address.any;
}

static void join_host(const char *own_address, struct sockaddr address)
{
    struct ifreq own = {.ifr_name = "eth0", .ifr_addr = socket_address(own_address, 0)};
    struct ifreq up = {.ifr_name = "eth0", .ifr_flags = IFF_UP};
    host = socket(AF_INET, SOCK_STREAM, 0);
    if (host < 0 || ioctl(host, SIOCSIFADDR, &own) < 0 || ioctl(host, SIOCSIFFLAGS, &up) < 0 ||
        setsockopt(host, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        connect(host, &address, sizeof(address)) < 0)
        err(1, "connect to the host");
}

int main(int argc, char **argv)
{
    int64_t port;
    if (getpid() != 1 || argc != 4 || !text_to_int(argv[3], 1, UINT16_MAX, &port))
        errx(2, "usage, as a guest's process 1: guest-io ADDRESS HOST PORT");
    if (mount("dev", "/dev", "devtmpfs", 0, NULL) < 0 ||
        (disk = open("/dev/vda", O_RDWR | O_DIRECT)) < 0 ||
        syscall(SYS_io_setup, DEPTH_MAX, &requests) < 0)
        err(1, "open the disk");
    memset(buffer, 'x', sizeof(buffer));
    join_host(argv[1], socket_address(argv[2], port));
    for (;;) {
        struct job job;
        receive(&job, sizeof(job));
        if (job.depth > DEPTH_MAX || (uint64_t)job.size * job.depth > sizeof(buffer))
            errx(1, "the job is too large");
        int64_t began = clock_monotonic_ns();
        (job.kind < SEND ? use_disk : use_network)(&job);
        transmit(&(int64_t){clock_monotonic_ns() - began}, sizeof(int64_t));
    }
}

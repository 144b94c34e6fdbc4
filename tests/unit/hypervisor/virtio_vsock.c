#include <criterion/criterion.h>
#include <errno.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/channel/channel.h"
#include "hypervisor/virtio/connection.h"
#include "tests/unit/hypervisor/virtio_driver.h"

enum {
    RECEIVE,
    TRANSMIT
};

enum {
    BUFFER_SIZE = 4096,
    GUEST_CREDIT = 20000,
    HEADER_SIZE = sizeof(struct virtio_vsock_hdr),
    PAYLOAD_MAX = 65536,
};

#define OUTGOING (2 * DRIVER_BUFFERS)

static struct driver driver;
static int listener;
/* The last packet that the guest took, and how much data it has taken. */
static struct virtio_vsock_hdr packet;
static uint8_t payload[BUFFER_SIZE];
static uint32_t consumed;

static struct device *new_device(void)
{
    return virtio_vsock_new(&driver.wiring, dup(listener), NULL);
}

static void offer_buffer(uint64_t address)
{
    driver_add(&driver, RECEIVE, &(struct driver_part){address, BUFFER_SIZE, true}, 1);
    driver_kick(&driver, RECEIVE);
}

static void set_up(void)
{
    listener = socket(AF_UNIX, SOCK_STREAM, 0);
    /* The kernel picks a free abstract name. */
    cr_assert(bind(listener, &(struct sockaddr){.sa_family = AF_UNIX}, sizeof(sa_family_t)) == 0);
    cr_assert(listen(listener, 16) == 0);
    driver_init(&driver);
    driver_start(&driver, new_device(), 0);
    for (uint64_t i = 0; i < 8; i++)
        offer_buffer(DRIVER_BUFFERS + i * BUFFER_SIZE);
}

static void tear_down(void)
{
    driver_release(&driver);
    close(listener);
}

TestSuite(vsock, .init = set_up, .fini = tear_down);

static bool guest_take(void)
{
    struct vring_used_elem used;
    driver_settle();
    if (!driver_take(&driver, RECEIVE, &used))
        return false;
    uint64_t address = driver.queues[RECEIVE].ring.desc[used.id].addr;
    memcpy(&packet, driver_ram(&driver, address), HEADER_SIZE);
    cr_assert(used.len == HEADER_SIZE + packet.len && packet.dst_cid == VIRTIO_GUEST_CID);
    memcpy(payload, driver_ram(&driver, address + HEADER_SIZE), packet.len);
    offer_buffer(address);
    return true;
}

static void guest_expect(uint16_t operation)
{
    cr_assert(guest_take(), "no packet came; expected operation %u", operation);
    cr_assert_eq(packet.op, operation, "operation %u came, not %u", packet.op, operation);
}

/* Returns whether the device took it. The data is `length` bytes after the header at OUTGOING. */
static bool guest_send(uint32_t port, uint16_t operation, uint32_t flags, uint32_t length)
{
    *(struct virtio_vsock_hdr *)driver_ram(&driver, OUTGOING) = (struct virtio_vsock_hdr){
        .src_cid = VIRTIO_GUEST_CID,
        .dst_cid = 2,
        .src_port = CHANNEL_VSOCK_PORT,
        .dst_port = port,
        .len = length,
        .type = VIRTIO_VSOCK_TYPE_STREAM,
        .op = operation,
        .flags = flags,
        .buf_alloc = GUEST_CREDIT,
        .fwd_cnt = consumed,
    };
    uint32_t size = HEADER_SIZE + MIN(length, PAYLOAD_MAX);
    driver_add(&driver, TRANSMIT, &(struct driver_part){OUTGOING, size, false}, 1);
    driver_kick(&driver, TRANSMIT);
    return driver_take(&driver, TRANSMIT, &(struct vring_used_elem){0});
}

static void guest_say(uint32_t port, char letter)
{
    *(char *)driver_ram(&driver, OUTGOING + HEADER_SIZE) = letter;
    guest_send(port, VIRTIO_VSOCK_OP_RW, 0, 1);
}

static int dial(void)
{
    struct sockaddr_un address;
    socklen_t size = sizeof(address);
    getsockname(listener, (struct sockaddr *)&address, &size);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    cr_assert(connect(fd, (struct sockaddr *)&address, size) == 0);
    return fd;
}

static uint32_t guest_accept(void)
{
    guest_expect(VIRTIO_VSOCK_OP_REQUEST);
    cr_assert_eq(packet.dst_port, CHANNEL_VSOCK_PORT);
    guest_send(packet.src_port, VIRTIO_VSOCK_OP_RESPONSE, 0, 0);
    return packet.src_port;
}

/* The next byte, 0 at the end, or -1 if nothing has come. */
static int host_take(int fd)
{
    char letter = 0;
    driver_settle();
    return read(fd, &letter, 1) < 0 ? -1 : letter;
}

static uint8_t stream_byte(uint32_t position)
{
    return (uint8_t)(position * 2654435761U >> 24);
}

static void fill(uint8_t *data, uint32_t position, size_t size)
{
    for (size_t i = 0; i < size; i++)
        data[i] = stream_byte(position + (uint32_t)i);
}

static void check(const uint8_t *data, uint32_t position, size_t size)
{
    size_t same = 0;
    while (same < size && data[same] == stream_byte(position + (uint32_t)same))
        same++;
    cr_assert_eq(same, size, "the stream is wrong at %zu", position + same);
}

Test(vsock, both_streams_arrive_whole_at_any_pace_and_within_their_credit)
{
    static uint8_t bytes[PAYLOAD_MAX];
    const uint32_t total = 3 * MIB;
    int fd = dial();
    uint32_t port = guest_accept();
    uint32_t host_sent = 0, host_got = 0, guest_sent = 0, acknowledged = 0, consumed_told = 0;
    unsigned seed = 1;
    for (int step = 0; host_got < total || consumed < total; step++) {
        cr_assert_lt(step, 100000, "stalled: %u to the host, %u to the guest", host_got, consumed);
        uint32_t size = 1 + (uint32_t)rand_r(&seed) % PAYLOAD_MAX;
        int action = rand_r(&seed) % 8;
        if (action == 0 && host_sent < total) {
            fill(bytes, host_sent, size);
            ssize_t written = write(fd, bytes, MIN(size, total - host_sent));
            host_sent += MAX(written, 0);
        } else if (action == 1) {
            ssize_t got = read(fd, bytes, size);
            check(bytes, host_got, (size_t)MAX(got, 0));
            host_got += MAX(got, 0);
        } else if (action <= 4) {
            size = MIN(size, MIN(total, acknowledged + CONNECTION_BUFFER_SIZE) - guest_sent);
            fill(driver_ram(&driver, OUTGOING + HEADER_SIZE), guest_sent, size);
            guest_send(port, size ? VIRTIO_VSOCK_OP_RW : VIRTIO_VSOCK_OP_CREDIT_UPDATE, 0, size);
            guest_sent += size;
            consumed_told = consumed;
        } else if (guest_take()) {
            cr_assert_neq(packet.op, VIRTIO_VSOCK_OP_RST);
            check(payload, consumed, packet.len);
            consumed += packet.len;
            acknowledged = packet.fwd_cnt;
            cr_assert_leq(consumed - consumed_told, GUEST_CREDIT);
        }
    }
}

Test(vsock, the_host_can_finish_sending_and_still_receive)
{
    int fd = dial();
    cr_assert(write(fd, "a", 1) == 1 && shutdown(fd, SHUT_WR) == 0);
    uint32_t port = guest_accept();
    guest_expect(VIRTIO_VSOCK_OP_RW);
    guest_expect(VIRTIO_VSOCK_OP_SHUTDOWN);
    cr_assert_eq(packet.flags, VIRTIO_VSOCK_SHUTDOWN_SEND);
    guest_say(port, 'b');
    cr_assert_eq(host_take(fd), 'b');
    guest_send(port, VIRTIO_VSOCK_OP_SHUTDOWN, VIRTIO_VSOCK_SHUTDOWN_SEND, 0);
    guest_expect(VIRTIO_VSOCK_OP_RST);
    cr_assert_eq(host_take(fd), 0);
}

Test(vsock, the_guest_can_finish_sending_and_still_receive)
{
    int fd = dial();
    guest_send(guest_accept(), VIRTIO_VSOCK_OP_SHUTDOWN, VIRTIO_VSOCK_SHUTDOWN_SEND, 0);
    cr_assert_eq(host_take(fd), 0);
    cr_assert_eq(write(fd, "a", 1), 1);
    guest_expect(VIRTIO_VSOCK_OP_RW);
}

Test(vsock, what_the_host_wrote_before_closing_arrives)
{
    int fd = dial();
    cr_assert_eq(write(fd, "a", 1), 1);
    close(fd);
    guest_accept();
    guest_expect(VIRTIO_VSOCK_OP_RW);
    guest_expect(VIRTIO_VSOCK_OP_RST);
    cr_assert_not(guest_take());
}

Test(vsock, a_guest_that_exceeds_its_credit_is_reset_and_the_backlog_still_arrives)
{
    int fd = dial();
    uint32_t port = guest_accept(), sent = 0;
    for (; !guest_take() || packet.op != VIRTIO_VSOCK_OP_RST; sent += PAYLOAD_MAX) {
        cr_assert_lt(sent, 64 * MIB);
        fill(driver_ram(&driver, OUTGOING + HEADER_SIZE), sent, PAYLOAD_MAX);
        guest_send(port, VIRTIO_VSOCK_OP_RW, 0, PAYLOAD_MAX);
    }
    uint32_t got = 0;
    for (ssize_t size; (size = read(fd, payload, sizeof(payload))) != 0; got += size) {
        cr_assert_gt(size, 0);
        check(payload, got, (size_t)size);
        driver_settle();
    }
    cr_assert(got >= CONNECTION_BUFFER_SIZE && got < sent);
}

Test(vsock, a_refusal_a_false_length_and_a_device_reset_each_close_the_host_socket)
{
    int refused = dial();
    guest_expect(VIRTIO_VSOCK_OP_REQUEST);
    guest_send(packet.src_port, VIRTIO_VSOCK_OP_RST, 0, 0);
    cr_assert_eq(host_take(refused), 0);

    int lied_to = dial();
    guest_send(guest_accept(), VIRTIO_VSOCK_OP_RW, 0, UINT32_MAX);
    guest_expect(VIRTIO_VSOCK_OP_RST);
    cr_assert_eq(host_take(lied_to), 0);

    int open = dial();
    guest_accept();
    driver_restart(&driver, 0);
    cr_assert_eq(host_take(open), 0);
}

Test(vsock, connections_from_the_guest_are_refused_and_a_flood_of_them_is_held_back)
{
    uint32_t sent = 0;
    while (guest_send(sent++, VIRTIO_VSOCK_OP_REQUEST, 0, 0))
        cr_assert_lt(sent, 1000);
    for (uint32_t i = 0; i < sent; i++)
        guest_expect(VIRTIO_VSOCK_OP_RST);
    cr_assert_not(guest_take());
}

Test(vsock, a_save_leaves_connections_open)
{
    int fd = dial();
    uint32_t port = guest_accept();
    size_t size;
    driver.device->ops->pause(driver.device);
    cr_assert_eq(write(fd, "a", 1), 1);
    cr_assert_not(guest_take());
    free(driver.device->ops->save(driver.device, &size));
    driver.device->ops->resume(driver.device);
    guest_expect(VIRTIO_VSOCK_OP_RW);
    guest_say(port, 'b');
    cr_assert_eq(host_take(fd), 'b');
}

Test(vsock, each_restore_resets_old_connections_and_spares_the_first_new_one)
{
    dial();
    uint32_t old_port = guest_accept();
    for (int round = 0; round < 3; round++) {
        int fd = dial();
        driver_move_to(&driver, new_device());
        guest_expect(VIRTIO_VSOCK_OP_RST);
        cr_assert_eq(packet.src_port, old_port);
        uint32_t port = guest_accept();
        cr_assert_neq(port, old_port);

        guest_say(old_port, 'x');
        guest_expect(VIRTIO_VSOCK_OP_RST);
        guest_say(port, 'y');
        cr_assert_eq(host_take(fd), 'y');
        old_port = port;
    }
}

Test(vsock, the_connection_after_the_limit_is_closed_and_a_copy_resets_all_the_others)
{
    const rlim_t files = 2 * VIRTIO_VSOCK_CONNECTIONS_MAX + 100;
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){files, files}) < 0)
        cr_skip_test("it needs %lu descriptors", files);
    for (int i = 0; i < VIRTIO_VSOCK_CONNECTIONS_MAX; i++) {
        dial();
        guest_expect(VIRTIO_VSOCK_OP_REQUEST);
    }
    int extra = dial();
    cr_assert_not(guest_take());
    cr_assert_eq(read(extra, payload, 1), 0);

    driver_move_to(&driver, new_device());
    for (int i = 0; i < VIRTIO_VSOCK_CONNECTIONS_MAX; i++)
        guest_expect(VIRTIO_VSOCK_OP_RST);
    cr_assert_not(guest_take());
}

/* Sends all that the credit allows to a host that never reads, and returns how much that was. */
static uint32_t stall_one(void)
{
    dial();
    uint32_t port = guest_accept(), sent = 0, allowed = packet.buf_alloc;
    while (sent < allowed) {
        uint32_t size = MIN(allowed - sent, PAYLOAD_MAX);
        guest_send(port, VIRTIO_VSOCK_OP_RW, 0, size);
        sent += size;
        while (guest_take()) {
            cr_assert_eq(packet.op, VIRTIO_VSOCK_OP_CREDIT_UPDATE);
            allowed = packet.fwd_cnt + packet.buf_alloc;
        }
    }
    return sent;
}

Test(vsock, all_connections_together_hold_less_than_the_vmm_has_to_spare)
{
    uint64_t held = 0, last = 0;
    const int stalled = 2 * CONNECTION_WIDE_MAX;
    for (int i = 0; i < stalled; i++)
        held += last = stall_one();
    cr_assert_lt(held + last * (VIRTIO_VSOCK_CONNECTIONS_MAX - stalled), 96 * MIB);
}

Test(vsock, a_late_connection_that_carries_much_gets_the_full_credit_while_there_is_any)
{
    for (int i = 0; i < CONNECTION_WIDE_MAX + 1; i++) {
        int fd = dial();
        uint32_t port = guest_accept();
        cr_assert_eq(packet.buf_alloc == CONNECTION_BUFFER_SIZE, i < CONNECTION_WIDE_MAX / 2);
        for (int round = 0; round < 8; round++) {
            guest_send(port, VIRTIO_VSOCK_OP_RW, 0, CONNECTION_NARROW_SIZE);
            while (read(fd, payload, sizeof(payload)) > 0 || guest_take())
                ;
        }
        cr_assert_eq(packet.buf_alloc == CONNECTION_BUFFER_SIZE, i < CONNECTION_WIDE_MAX);
    }
}

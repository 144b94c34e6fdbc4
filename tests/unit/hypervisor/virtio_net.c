/* The network device against a real tap, in a network namespace of the test's own. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/file.h"
#include "tests/unit/hypervisor/virtio_driver.h"

enum {
    RECEIVE,
    TRANSMIT
};

enum {
    HEADER_SIZE = sizeof(struct virtio_net_hdr_v1),
    EXPERIMENTAL_TYPE = 0x88b5,
    FRAME_SIZE = 1400,
    WAIT_MS = 60000,
};

static struct driver driver;
static struct vring_used_elem used;
static int tap, wire;
static uint8_t frame[FRAME_SIZE];

static void set_up(void)
{
    driver_init(&driver);
    if (unshare(CLONE_NEWNET) < 0 || (tap = open("/dev/net/tun", O_RDWR)) < 0)
        cr_skip_test("making a tap needs root and /dev/net/tun");
    /* Or the kernel would send frames of its own. */
    file_write_setting("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1", NULL);
    struct ifreq link = {.ifr_name = "guest", .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    cr_assert(ioctl(tap, TUNSETIFF, &link) == 0);
    wire = socket(AF_PACKET, SOCK_RAW, 0);
    link.ifr_flags = IFF_UP;
    cr_assert(ioctl(wire, SIOCSIFFLAGS, &link) == 0);
    struct sockaddr_ll address = {
        .sll_family = AF_PACKET,
        .sll_protocol = htons(EXPERIMENTAL_TYPE),
        .sll_ifindex = (int)if_nametoindex("guest"),
    };
    cr_assert(bind(wire, (struct sockaddr *)&address, sizeof(address)) == 0);

    for (size_t i = 0; i < sizeof(frame); i++)
        frame[i] = (uint8_t)(i * 7 + 1);
    memcpy(frame + 12, &address.sll_protocol, 2);
}

static void tear_down(void)
{
    driver_release(&driver);
}

TestSuite(virtio_net, .init = set_up, .fini = tear_down);

static void start(uint64_t features)
{
    driver_start(&driver, virtio_net_new(&driver.wiring, tap, (const uint8_t *)"\2abcde", NULL),
                 features);
}

static void host_send(size_t size)
{
    cr_assert_eq(write(wire, frame, size), (ssize_t)size);
    cr_assert_eq(poll(&(struct pollfd){tap, POLLIN, 0}, 1, WAIT_MS), 1);
    driver_settle();
}

static void offer_buffer(uint64_t offset, uint32_t size)
{
    driver_add(&driver, RECEIVE, &(struct driver_part){DRIVER_BUFFERS + offset, size, true}, 1);
    driver_kick(&driver, RECEIVE);
}

Test(virtio_net, a_frame_from_the_guest_reaches_the_tap)
{
    start(0);
    memcpy(driver_ram(&driver, DRIVER_BUFFERS + HEADER_SIZE), frame, sizeof(frame));
    struct driver_part runt = {DRIVER_BUFFERS, 3, false};
    struct driver_part parts[] = {{DRIVER_BUFFERS, 100, false},
                                  {DRIVER_BUFFERS + 100, HEADER_SIZE + FRAME_SIZE - 100, false}};
    driver_add(&driver, TRANSMIT, &runt, 1);
    driver_add(&driver, TRANSMIT, parts, 2);
    driver_kick(&driver, TRANSMIT);
    uint8_t got[2 * FRAME_SIZE];
    cr_assert_eq(poll(&(struct pollfd){wire, POLLIN, 0}, 1, WAIT_MS), 1);
    cr_assert(read(wire, got, sizeof(got)) == FRAME_SIZE && memcmp(got, frame, FRAME_SIZE) == 0);
}

Test(virtio_net, a_frame_waits_until_there_are_enough_buffers_and_then_spans_them)
{
    start(FEATURE(VIRTIO_NET_F_MRG_RXBUF));
    host_send(FRAME_SIZE);
    for (uint64_t i = 0; i < 3; i++) {
        cr_assert_not(driver_take(&driver, RECEIVE, &used));
        offer_buffer(i * 500, 500);
    }
    uint32_t size = 0;
    while (driver_take(&driver, RECEIVE, &used))
        size += used.len;
    const struct virtio_net_hdr_v1 *header = driver_ram(&driver, DRIVER_BUFFERS);
    cr_assert(size == HEADER_SIZE + FRAME_SIZE && header->num_buffers == 3);
    cr_assert(memcmp(header + 1, frame, FRAME_SIZE) == 0);
}

Test(virtio_net, without_merging_a_frame_that_does_not_fit_is_dropped)
{
    start(0);
    offer_buffer(0, 500);
    host_send(FRAME_SIZE);
    cr_assert_not(driver_take(&driver, RECEIVE, &used));
    host_send(100);
    cr_assert(driver_take(&driver, RECEIVE, &used) && used.len == HEADER_SIZE + 100);
}

Test(virtio_net, an_answer_that_is_ready_shares_the_interrupt_of_what_was_sent)
{
    start(0);
    offer_buffer(MIB, 2000);
    driver_add(&driver, TRANSMIT, &(struct driver_part){DRIVER_BUFFERS, 100, false}, 1);
    driver_write(&driver, VIRTIO_MMIO_QUEUE_NOTIFY, TRANSMIT);
    host_send(100);
    cr_assert(driver_take(&driver, TRANSMIT, &used) && driver_take(&driver, RECEIVE, &used));
    cr_assert_eq(driver.interrupts, 1);
}

Test(virtio_net, frames_that_piled_up_all_arrive_as_buffers_come)
{
    start(0);
    for (int i = 0; i < 200; i++)
        cr_assert_eq(write(wire, frame, 100), 100);
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < 50; i++)
            offer_buffer(0, 2000);
        for (int i = 0; i < 50; i++)
            cr_assert(driver_take(&driver, RECEIVE, &used), "frame %d", round * 50 + i);
    }
}

/* Each buffer is two parts on pages of their own, and the first cuts the header at any place. */
static struct driver_part offered[DRIVER_QUEUE_SIZE];

static void offer_odd_buffer(unsigned *seed)
{
    struct driver_part *parts = &offered[driver.queues[RECEIVE].next_descriptor];
    for (size_t i = 0; i < 2; i++) {
        uint32_t length = i == 0 ? 1 + rand_r(seed) % 16 : 50 + rand_r(seed) % 600;
        uint64_t page = (uint64_t)(parts + i - offered);
        parts[i] = (struct driver_part){DRIVER_BUFFERS + page * GUEST_PAGE_SIZE, length, true};
    }
    driver_add(&driver, RECEIVE, parts, 2);
    driver_kick(&driver, RECEIVE);
}

/* Appends what the buffer in `used` holds. */
static size_t collect(uint8_t *out)
{
    size_t size = 0;
    for (const struct driver_part *part = &offered[used.id]; size < used.len; part++) {
        size_t length = MIN(part->length, used.len - size);
        uint64_t page = part->address / GUEST_PAGE_SIZE;
        cr_assert(driver.wiring.memory->dirty[page / 64] >> (page % 64) & 1);
        memcpy(out + size, driver_ram(&driver, part->address), length);
        size += length;
    }
    return size;
}

/* The device guesses each size from the last, so frames fall short of its room and overflow it. */
Test(virtio_net, frames_of_any_size_arrive_whole_and_marked_however_buffers_come)
{
    start(FEATURE(VIRTIO_NET_F_MRG_RXBUF));
    unsigned seed = 1;
    for (int round = 0, waiting = 0; round < 2000; round++) {
        for (; waiting < DRIVER_QUEUE_SIZE / 2 && rand_r(&seed) % 2; waiting++)
            offer_odd_buffer(&seed);
        memset(driver.wiring.memory->dirty, 0, DRIVER_RAM / GUEST_PAGE_SIZE / 8);
        size_t size = 60 + (size_t)rand_r(&seed) % (round % 16 ? 300 : FRAME_SIZE - 60);
        for (size_t i = 14; i < size; i++)
            frame[i] = (uint8_t)rand_r(&seed);
        host_send(size);
        for (; !driver_take(&driver, RECEIVE, &used); waiting++) {
            cr_assert_lt(waiting, DRIVER_QUEUE_SIZE / 2, "frame %d never came", round);
            offer_odd_buffer(&seed);
        }
        union {
            struct virtio_net_hdr_v1 header;
            uint8_t bytes[HEADER_SIZE + FRAME_SIZE];
        } got;
        size_t got_size = collect(got.bytes);
        int buffers = 1;
        for (; driver_take(&driver, RECEIVE, &used); buffers++)
            got_size += collect(got.bytes + got_size);
        waiting -= buffers;
        cr_assert(got_size == HEADER_SIZE + size && got.header.num_buffers == buffers);
        cr_assert(memcmp(got.bytes + HEADER_SIZE, frame, size) == 0, "frame %d", round);
    }
}

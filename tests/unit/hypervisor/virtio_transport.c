/* The transport and the queue, with the entropy, pmem and block devices behind them. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_pmem.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "hypervisor/virtio/queue.h"
#include "tests/unit/hypervisor/virtio_driver.h"

static struct driver driver;
static struct disk *disk;
static struct vring_used_elem used;

static void set_up(void)
{
    cr_redirect_stderr();
    driver_init(&driver);
    disk = disk_open(8 * MIB, NULL, 0, memfd_create("top", 0), NULL);
}

static void tear_down(void)
{
    driver_release(&driver);
    disk_close(disk);
}

TestSuite(virtio, .init = set_up, .fini = tear_down);

static const struct driver_part ENTROPY = {DRIVER_BUFFERS, 32, true};

static void start_rng(void)
{
    driver_start(&driver, virtio_rng_new(&driver.wiring, NULL), 0);
}

static bool needs_reset(void)
{
    return driver_read(&driver, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET;
}

static bool is_dirty(const void *pointer)
{
    size_t page = (size_t)((const uint8_t *)pointer - driver.wiring.memory->host) / GUEST_PAGE_SIZE;
    return driver.wiring.memory->dirty[page / 64] >> (page % 64) & 1;
}

Test(virtio, features_that_were_not_offered_are_refused)
{
    start_rng();
    const uint32_t high_halves[] = {0, 1 | 1 << (VIRTIO_F_RING_PACKED - 32)};
    for (size_t i = 0; i < ARRAY_SIZE(high_halves); i++) {
        driver_write(&driver, VIRTIO_MMIO_STATUS, 0);
        driver_write(&driver, VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
        driver_write(&driver, VIRTIO_MMIO_DRIVER_FEATURES, high_halves[i]);
        driver_write(&driver, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK);
        cr_assert_eq(driver_read(&driver, VIRTIO_MMIO_STATUS), 0);
    }
}

Test(virtio, every_request_is_answered_and_signalled_as_the_indexes_wrap)
{
    start_rng();
    for (unsigned round = 1; round <= 1100; round++) {
        for (int i = 0; i < DRIVER_QUEUE_SIZE - 1; i++)
            driver_add(&driver, 0, &ENTROPY, 1);
        driver_kick(&driver, 0);
        int answered = 0;
        while (driver_take(&driver, 0, &used))
            answered += used.len == ENTROPY.length;
        cr_assert(answered == DRIVER_QUEUE_SIZE - 1 && driver.interrupts == round);
    }
}

Test(virtio, no_interrupt_comes_until_the_driver_asks_again)
{
    start_rng();
    for (int i = 0; i < 3; i++) {
        driver_add(&driver, 0, &ENTROPY, 1);
        driver_kick(&driver, 0);
    }
    cr_assert_eq(driver.queues[0].ring.used->idx, 3);
    cr_assert_eq(driver.interrupts, 1);
    cr_assert_eq(driver_read(&driver, VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_VRING);
    driver_write(&driver, VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
    cr_assert_eq(driver_read(&driver, VIRTIO_MMIO_INTERRUPT_STATUS), 0);
}

static uint32_t window[DEVICE_WINDOW_SIZE / 4];

static void expect_in_window(uint32_t offset, uint32_t value)
{
    cr_assert_eq(window[offset / 4], value, "offset %#x", offset);
    for (uint32_t at = 0; at < DEVICE_WINDOW_SIZE; at += 4)
        cr_assert_eq(window[at / 4], driver_read(&driver, at), "offset %#x", at);
}

static struct device *exposed_blk(struct device_shortcuts *shortcuts)
{
    struct device *device = virtio_blk_new(&driver.wiring, disk, NULL);
    *shortcuts = device->ops->expose(device, memset(window, 0, sizeof(window)));
    return device;
}

Test(virtio, an_exposed_window_follows_the_driver_a_fault_and_a_restore)
{
    struct device_shortcuts shortcuts;
    driver_start(&driver, exposed_blk(&shortcuts), 0);
    expect_in_window(VIRTIO_MMIO_CONFIG, 8 * MIB / 512);
    expect_in_window(VIRTIO_MMIO_QUEUE_NUM_MAX, 0);
    driver_write(&driver, VIRTIO_MMIO_QUEUE_SEL, 0);
    expect_in_window(VIRTIO_MMIO_QUEUE_NUM_MAX, VIRTQ_SIZE_MAX);
    driver_write(&driver, VIRTIO_MMIO_DEVICE_FEATURES_SEL, 1);
    expect_in_window(VIRTIO_MMIO_DEVICE_FEATURES, 1);

    uint32_t status = driver_read(&driver, VIRTIO_MMIO_STATUS);
    driver_add(&driver, 0, &(struct driver_part){DRIVER_RAM, 1, true}, 1);
    driver_kick(&driver, 0);
    expect_in_window(VIRTIO_MMIO_STATUS, status | VIRTIO_CONFIG_S_NEEDS_RESET);
    expect_in_window(VIRTIO_MMIO_INTERRUPT_STATUS, VIRTIO_MMIO_INT_CONFIG);

    driver_move_to(&driver, virtio_blk_new(&driver.wiring, disk, NULL));
    driver_move_to(&driver, exposed_blk(&shortcuts));
    expect_in_window(VIRTIO_MMIO_STATUS, status | VIRTIO_CONFIG_S_NEEDS_RESET);
    expect_in_window(VIRTIO_MMIO_INTERRUPT_STATUS, VIRTIO_MMIO_INT_CONFIG);
    expect_in_window(VIRTIO_MMIO_QUEUE_READY, 1);
    driver_write(&driver, VIRTIO_MMIO_STATUS, 0);
    expect_in_window(VIRTIO_MMIO_INTERRUPT_STATUS, 0);
    expect_in_window(VIRTIO_MMIO_QUEUE_READY, 0);
}

Test(virtio, each_ring_of_the_doorbell_brings_an_interrupt_though_no_receipt_arrives)
{
    struct device_shortcuts shortcuts;
    driver_start(&driver, exposed_blk(&shortcuts), 0);
    for (unsigned round = 1; round <= 3; round++) {
        driver_add(&driver, 0, &ENTROPY, 1);
        cr_assert_eq(eventfd_write(shortcuts.doorbell, 1), 0);
        driver_settle();
        cr_assert(driver_take(&driver, 0, &used) && !driver_take(&driver, 0, &used));
        cr_assert_eq(driver.interrupts, round);
        expect_in_window(VIRTIO_MMIO_INTERRUPT_STATUS, shortcuts.receipt);
    }
}

Test(virtio, a_restored_device_drains_requests_whose_doorbell_it_never_saw)
{
    start_rng();
    driver.device->ops->pause(driver.device);
    driver_add(&driver, 0, &ENTROPY, 1);
    driver_kick(&driver, 0);
    driver_add(&driver, 0, &ENTROPY, 1);
    driver_kick(&driver, 0);
    cr_assert_not(driver_take(&driver, 0, &used), "a paused device has worked");

    driver_move_to(&driver, virtio_rng_new(&driver.wiring, NULL));
    cr_assert(driver_take(&driver, 0, &used) && driver_take(&driver, 0, &used));
    cr_assert_not(driver_take(&driver, 0, &used));
    cr_assert_eq(driver.interrupts, 1);

    driver_add(&driver, 0, &ENTROPY, 1);
    driver_kick(&driver, 0);
    cr_assert(driver_take(&driver, 0, &used));
}

Test(virtio, the_state_of_another_device_is_refused)
{
    start_rng();
    size_t size;
    uint8_t *state = driver.device->ops->save(driver.device, &size);
    struct device *other = virtio_blk_new(&driver.wiring, disk, NULL);
    struct error err;
    cr_assert_not(other->ops->restore(other, state, size, &err));
    cr_assert_eq(err.code, ERROR_CORRUPT);
    cr_assert_not(other->ops->restore(other, state, size - 1, &err));
    other->ops->free(other);
    free(state);
}

Test(virtio, all_that_a_device_writes_is_marked_dirty)
{
    start_rng();
    memset(driver.wiring.memory->dirty, 0, DRIVER_RAM / GUEST_PAGE_SIZE / 8);
    driver_add(&driver, 0, &(struct driver_part){DRIVER_BUFFERS - 1, 2, true}, 1);
    driver_kick(&driver, 0);
    cr_assert(is_dirty(driver_ram(&driver, DRIVER_BUFFERS - 1)));
    cr_assert(is_dirty(driver_ram(&driver, DRIVER_BUFFERS)));
    cr_assert(is_dirty(driver.queues[0].ring.used));
    cr_assert_not(is_dirty(driver.queues[0].ring.desc));
}

Test(virtio, a_bad_chain_stops_the_device_until_it_is_reset)
{
    const uint16_t write = VRING_DESC_F_WRITE, next = VRING_DESC_F_NEXT;
    const struct vring_desc chains[][2] = {
        {{DRIVER_RAM, 1, write, 0}},
        {{DRIVER_RAM - 1, 2, write, 0}},
        {{UINT64_MAX, 2, write, 0}},
        {{0, UINT32_MAX, write, 0}},
        {{0, DRIVER_RAM, next, 1}, {0, 1, write, 0}},
        {{DRIVER_BUFFERS, 16, VRING_DESC_F_INDIRECT, 0}},
        {{DRIVER_BUFFERS, 1, write | next, DRIVER_QUEUE_SIZE}},
        {{DRIVER_BUFFERS, 0, write | next, 1}, {DRIVER_BUFFERS, 1, write | next, 0}},
        {{DRIVER_BUFFERS, 1, write | next, 1}, {DRIVER_BUFFERS, 1, 0, 0}},
    };
    start_rng();
    for (size_t i = 0; i < ARRAY_SIZE(chains); i++) {
        driver_add(&driver, 0, &ENTROPY, 1);
        memcpy(driver.queues[0].ring.desc, chains[i], sizeof(chains[i]));
        driver_kick(&driver, 0);
        cr_assert(needs_reset() && !driver_take(&driver, 0, &used), "chain %zu", i);
        driver_restart(&driver, 0);
    }
    driver_add(&driver, 0, &ENTROPY, 1);
    driver_kick(&driver, 0);
    cr_assert(!needs_reset() && driver_take(&driver, 0, &used));
}

Test(virtio, a_bad_ring_stops_the_device)
{
    const uint32_t writes[][2] = {
        {VIRTIO_MMIO_QUEUE_NUM, 0},
        {VIRTIO_MMIO_QUEUE_NUM, 3},
        {VIRTIO_MMIO_QUEUE_NUM, 2 * VIRTQ_SIZE_MAX},
        {VIRTIO_MMIO_QUEUE_DESC_LOW, DRIVER_RAM - 16},
        {VIRTIO_MMIO_QUEUE_AVAIL_LOW, 0x1001},
        {VIRTIO_MMIO_QUEUE_USED_HIGH, UINT32_MAX},
    };
    start_rng();
    for (size_t i = 0; i < ARRAY_SIZE(writes); i++) {
        driver_write(&driver, VIRTIO_MMIO_QUEUE_SEL, 0);
        driver_write(&driver, VIRTIO_MMIO_QUEUE_READY, 0);
        driver_write(&driver, writes[i][0], writes[i][1]);
        driver_write(&driver, VIRTIO_MMIO_QUEUE_READY, 1);
        driver_add(&driver, 0, &ENTROPY, 1);
        driver_kick(&driver, 0);
        cr_assert(needs_reset(), "write %zu", i);
        driver_restart(&driver, 0);
    }
    driver.queues[0].ring.avail->idx = DRIVER_QUEUE_SIZE + 1;
    driver_kick(&driver, 0);
    cr_assert(needs_reset());
}

static uint32_t awkward_number(unsigned *seed)
{
    const uint32_t limits[] = {2, 64, 5000, DRIVER_RAM + 64, RAND_MAX};
    uint32_t limit = limits[(size_t)rand_r(seed) % ARRAY_SIZE(limits)];
    return (uint32_t)rand_r(seed) % limit;
}

static void misbehave(unsigned *seed)
{
    unsigned queue = (unsigned)rand_r(seed) % 2;
    struct driver_part parts[3];
    size_t count = 1 + (size_t)rand_r(seed) % ARRAY_SIZE(parts);
    size_t readable = (size_t)rand_r(seed) % (count + 1);
    for (size_t i = 0; i < count; i++)
        parts[i] =
            (struct driver_part){awkward_number(seed), awkward_number(seed) % 70000, i >= readable};
    driver_add(&driver, queue, parts, count);
    *(uint8_t *)driver_ram(&driver, awkward_number(seed) % 64) = (uint8_t)(rand_r(seed) % 14);
    if (rand_r(seed) % 8 == 0)
        ((uint8_t *)driver.queues[queue].ring.desc)[rand_r(seed) % 1024] = (uint8_t)rand_r(seed);
    if (rand_r(seed) % 8 == 0)
        driver_write(&driver, (uint32_t)rand_r(seed) % 0x48 * 4, awkward_number(seed));
    driver_read(&driver, (uint32_t)rand_r(seed) % 0x180);
    driver_kick(&driver, queue);
}

/* The sanitizers watch for stray accesses. */
Test(virtio, devices_recover_from_a_driver_that_acts_at_random)
{
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    cr_assert(bind(listener, &(struct sockaddr){.sa_family = AF_UNIX}, sizeof(sa_family_t)) == 0);
    cr_assert(listen(listener, 1) == 0);
    const struct {
        struct device *device;
        unsigned answering_queue;
    } cases[] = {
        {virtio_rng_new(&driver.wiring, NULL), 0},
        {virtio_pmem_new(&driver.wiring, 4 * GIB, 2 * MIB, NULL), 0},
        {virtio_blk_new(&driver.wiring, disk, NULL), 0},
        {virtio_balloon_new(&driver.wiring, NULL), 0},
        {virtio_net_new(&driver.wiring, -1, (const uint8_t *)"abcdef", NULL), 1},
        {virtio_vsock_new(&driver.wiring, listener, NULL), 1},
    };
    unsigned seed = 1;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        driver_start(&driver, cases[i].device, 0);
        for (int step = 1; step <= 3000; step++) {
            misbehave(&seed);
            if (step % 10 == 0)
                driver_restart(&driver, 0);
        }
        driver_add(&driver, cases[i].answering_queue, &ENTROPY, 1);
        driver_kick(&driver, cases[i].answering_queue);
        cr_assert(driver_take(&driver, cases[i].answering_queue, &used), "device %zu", i);
        driver.device->ops->free(driver.device);
        driver.device = NULL;
    }
}

Test(virtio, pmem_gives_its_range_and_answers_a_flush)
{
    driver_start(&driver, virtio_pmem_new(&driver.wiring, 4 * GIB, 2 * MIB, NULL), 0);
    cr_assert_eq(driver_read(&driver, VIRTIO_MMIO_CONFIG + 4), 1);
    cr_assert_eq(driver_read(&driver, VIRTIO_MMIO_CONFIG + 8), 2 * MIB);
    uint32_t *words = driver_ram(&driver, DRIVER_BUFFERS);
    words[0] = VIRTIO_PMEM_REQ_TYPE_FLUSH;
    words[1] = 7;
    struct driver_part parts[] = {{DRIVER_BUFFERS, 4, false}, {DRIVER_BUFFERS + 4, 4, true}};
    driver_add(&driver, 0, parts, 2);
    driver_kick(&driver, 0);
    cr_assert(driver_take(&driver, 0, &used) && used.len == 4 && words[1] == 0);
}

#define DATA (2 * DRIVER_BUFFERS)

/* The header and the data are each cut at an odd place, which the specification allows. */
static uint8_t block_request(uint32_t type, uint64_t sector, uint64_t data, uint32_t size)
{
    struct virtio_blk_outhdr *header = driver_ram(&driver, DRIVER_BUFFERS);
    *header = (struct virtio_blk_outhdr){.type = type, .sector = sector};
    bool in = type == VIRTIO_BLK_T_IN;
    struct driver_part parts[] = {
        {DRIVER_BUFFERS, 5, false}, {DRIVER_BUFFERS + 5, 11, false}, {data, 3, in},
        {data + 3, size - 3, in},   {DRIVER_BUFFERS + 16, 1, true},
    };
    driver_add(&driver, 0, parts, ARRAY_SIZE(parts));
    driver_kick(&driver, 0);
    cr_assert(driver_take(&driver, 0, &used));
    return *(uint8_t *)driver_ram(&driver, DRIVER_BUFFERS + 16);
}

Test(virtio, block_requests_write_read_and_discard)
{
    driver_start(&driver, virtio_blk_new(&driver.wiring, disk, NULL), 0);
    cr_assert_eq(driver_read(&driver, VIRTIO_MMIO_CONFIG), 8 * MIB / 512);
    uint8_t *data = driver_ram(&driver, DATA);
    memset(data, 0xab, 8192);
    cr_assert_eq(block_request(VIRTIO_BLK_T_OUT, 8, DATA, 8192), VIRTIO_BLK_S_OK);
    struct virtio_blk_discard_write_zeroes range = {.sector = 16, .num_sectors = 8};
    memcpy(data, &range, sizeof(range));
    cr_assert_eq(block_request(VIRTIO_BLK_T_DISCARD, 0, DATA, sizeof(range)), VIRTIO_BLK_S_OK);
    cr_assert_eq(block_request(VIRTIO_BLK_T_IN, 0, DATA, 12288), VIRTIO_BLK_S_OK);
    cr_assert_eq(used.len, 12289);
    for (int i = 0; i < 12288; i++)
        cr_assert_eq(data[i], i / 4096 == 1 ? 0xab : 0, "byte %d", i);
}

Test(virtio, a_bad_block_request_fails_alone)
{
    driver_start(&driver, virtio_blk_new(&driver.wiring, disk, NULL), 0);
    const uint64_t sectors[] = {1, 8 * MIB / 512, (uint64_t)1 << 55, UINT64_MAX - 7};
    for (size_t i = 0; i < ARRAY_SIZE(sectors); i++)
        cr_assert_eq(block_request(VIRTIO_BLK_T_OUT, sectors[i], DATA, 4096), VIRTIO_BLK_S_IOERR);
    cr_assert_eq(block_request(VIRTIO_BLK_T_OUT, 0, DATA, 512), VIRTIO_BLK_S_IOERR);
    cr_assert_eq(block_request(VIRTIO_BLK_T_OUT, 0, 4 * GIB, 4096), VIRTIO_BLK_S_IOERR);
    cr_assert_eq(block_request(99, 0, DATA, 4096), VIRTIO_BLK_S_UNSUPP);
    cr_assert_not(disk_changed(disk));
    cr_assert_eq(block_request(VIRTIO_BLK_T_OUT, 0, DATA, 4096), VIRTIO_BLK_S_OK);
}

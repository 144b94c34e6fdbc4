#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <linux/virtio_balloon.h>
#include <linux/virtio_ids.h>
#include <sys/mman.h>

#include "tests/unit/hypervisor/virtio_driver.h"

enum {
    INFLATE,
    DEFLATE,
    REPORTS,
    PAGES = DRIVER_RAM / GUEST_PAGE_SIZE,
};

#define BLOCK (4 * MIB)

static struct driver driver;

static void set_up(void)
{
    cr_redirect_stderr();
    driver_init(&driver);
    driver_start(&driver, virtio_balloon_new(&driver.wiring, NULL),
                 FEATURE(VIRTIO_BALLOON_F_REPORTING));
    memset(driver_ram(&driver, BLOCK), 1, DRIVER_RAM - BLOCK);
}

static void tear_down(void)
{
    driver_release(&driver);
}

TestSuite(balloon, .init = set_up, .fini = tear_down);

static bool answered(unsigned queue, const struct driver_part *parts, size_t count)
{
    struct vring_used_elem used;
    uint16_t head = driver_add(&driver, queue, parts, count);
    driver_kick(&driver, queue);
    return driver_take(&driver, queue, &used) && used.id == head && used.len == 0;
}

static size_t resident_pages(uint64_t address, uint64_t size)
{
    unsigned char pages[PAGES];
    cr_assert_eq(mincore(driver_ram(&driver, address), size, pages), 0);
    size_t count = 0;
    for (size_t i = 0; i < size / GUEST_PAGE_SIZE; i++)
        count += pages[i] & 1;
    return count;
}

static bool is_clean_from(uint64_t address)
{
    for (size_t word = address / GUEST_PAGE_SIZE / 64; word < PAGES / 64; word++) {
        if (driver.wiring.memory->dirty[word])
            return false;
    }
    return true;
}

Test(balloon, it_offers_reporting_alone_and_asks_for_no_pages)
{
    cr_assert_eq(driver_read(&driver, VIRTIO_MMIO_DEVICE_ID), VIRTIO_ID_BALLOON);
    cr_assert_eq(driver_read(&driver, VIRTIO_MMIO_DEVICE_FEATURES),
                 FEATURE(VIRTIO_BALLOON_F_REPORTING) | FEATURE(VIRTIO_RING_F_EVENT_IDX));
    cr_assert_eq(driver_read(&driver, VIRTIO_MMIO_CONFIG), 0);
}

Test(balloon, reported_pages_go_back_to_the_host_and_no_others)
{
    const struct driver_part parts[] = {{BLOCK, BLOCK, true}, {3 * BLOCK, BLOCK, true}};
    cr_assert(answered(REPORTS, parts, ARRAY_SIZE(parts)));
    cr_assert_eq(driver.interrupts, 1);
    cr_assert_eq(resident_pages(BLOCK, BLOCK) + resident_pages(3 * BLOCK, BLOCK), 0);
    cr_assert_null(memchr(driver_ram(&driver, 2 * BLOCK), 0, BLOCK));
    cr_assert(is_clean_from(BLOCK), "a snapshot would read pages that it never held");
}

Test(balloon, a_page_that_is_reported_in_part_is_kept)
{
    const struct driver_part parts[] = {{BLOCK + 1, 3 * GUEST_PAGE_SIZE - 2, true},
                                        {2 * BLOCK + 1, 2, true}};
    cr_assert(answered(REPORTS, parts, ARRAY_SIZE(parts)));
    const uint8_t *bytes = driver_ram(&driver, BLOCK);
    for (size_t i = 0; i < 2 * BLOCK; i += 512)
        cr_assert_eq(bytes[i + 1], i / GUEST_PAGE_SIZE != 1, "byte %zu", i + 1);
}

Test(balloon, the_largest_report_of_linux_is_taken_after_a_restore_and_no_larger)
{
    driver_move_to(&driver, virtio_balloon_new(&driver.wiring, NULL));
    struct driver_part parts[33];
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        parts[i] = (struct driver_part){BLOCK, BLOCK, true};
    cr_assert(answered(REPORTS, parts, 32));
    cr_assert_not(answered(REPORTS, parts, 33));
}

Test(balloon, a_report_that_leaves_ram_stops_the_device_and_discards_nothing)
{
    const uint64_t addresses[] = {DRIVER_RAM - GUEST_PAGE_SIZE, 4 * GIB, -GUEST_PAGE_SIZE};
    for (size_t i = 0; i < ARRAY_SIZE(addresses); i++) {
        const struct driver_part parts[] = {{BLOCK, BLOCK, true}, {addresses[i], BLOCK, true}};
        cr_assert_not(answered(REPORTS, parts, ARRAY_SIZE(parts)));
        cr_assert(driver_read(&driver, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET);
        driver_restart(&driver, FEATURE(VIRTIO_BALLOON_F_REPORTING));
    }
    cr_assert_null(memchr(driver_ram(&driver, BLOCK), 0, DRIVER_RAM - BLOCK));
}

Test(balloon, a_driver_may_report_its_own_rings)
{
    cr_assert(answered(REPORTS, &(struct driver_part){0, DRIVER_RAM, true}, 1));
    driver_restart(&driver, FEATURE(VIRTIO_BALLOON_F_REPORTING));
    cr_assert(answered(REPORTS, &(struct driver_part){BLOCK, BLOCK, true}, 1));
}

Test(balloon, what_is_not_a_report_is_answered_and_discards_nothing)
{
    const struct driver_part block = {BLOCK, BLOCK, true};
    cr_assert(answered(INFLATE, &block, 1) && answered(DEFLATE, &block, 1));
    cr_assert(answered(REPORTS, &(struct driver_part){BLOCK, BLOCK, false}, 1));
    driver_restart(&driver, 0);
    cr_assert(answered(REPORTS, &block, 1));
    cr_assert_null(memchr(driver_ram(&driver, BLOCK), 0, BLOCK));
}

Test(balloon, a_restored_device_with_nothing_to_do_writes_and_signals_nothing)
{
    cr_assert(answered(REPORTS, &(struct driver_part){BLOCK, BLOCK, true}, 1));
    memset(driver.wiring.memory->dirty, 0, PAGES / 8);
    driver_move_to(&driver, virtio_balloon_new(&driver.wiring, NULL));
    cr_assert(is_clean_from(0));
    cr_assert_eq(driver.interrupts, 1);
}

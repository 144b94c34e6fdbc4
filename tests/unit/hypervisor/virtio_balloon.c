#include <criterion/criterion.h>
#include <linux/virtio_balloon.h>
#include <string.h>

#include "tests/unit/hypervisor/virtio_driver.h"

Test(balloon, only_whole_reported_pages_are_dropped_and_left_out_of_the_next_snapshot)
{
    struct driver driver;
    driver_init(&driver);
    driver_start(&driver, virtio_balloon_new(&driver.wiring, NULL),
                 FEATURE(VIRTIO_BALLOON_F_REPORTING));
    uint8_t *pages = driver_ram(&driver, DRIVER_BUFFERS);
    memset(pages, 1, 6 * GUEST_PAGE_SIZE);
    const struct driver_part runs[] = {
        {DRIVER_BUFFERS + 1, 3 * GUEST_PAGE_SIZE, true},
        {DRIVER_BUFFERS + 4 * GUEST_PAGE_SIZE + 1, 100, true},
        {DRIVER_BUFFERS + 5 * GUEST_PAGE_SIZE, GUEST_PAGE_SIZE, true},
        /* Together more than other devices take. */
        {2 * MIB, 14 * MIB, true},
        {2 * MIB, 14 * MIB, true},
    };
    driver_add(&driver, 2, runs, ARRAY_SIZE(runs));
    driver_kick(&driver, 2);
    struct vring_used_elem used;
    cr_assert(driver_take(&driver, 2, &used));

    const bool kept[] = {true, false, false, true, true, false};
    for (size_t i = 0; i < ARRAY_SIZE(kept); i++) {
        size_t page = DRIVER_BUFFERS / GUEST_PAGE_SIZE + i;
        cr_assert_eq(pages[i * GUEST_PAGE_SIZE + 50], kept[i], "page %zu", i);
        cr_assert_eq(driver.wiring.memory->dirty[page / 64] >> (page % 64) & 1, kept[i]);
    }
    driver_release(&driver);
}

#include "tests/unit/hypervisor/virtio_driver.h"

#include <criterion/criterion.h>

#include "common/loop/loop.h"

static void count_interrupt(void *driver, uint32_t line)
{
    (void)line;
    ((struct driver *)driver)->interrupts++;
}

void driver_init(struct driver *driver)
{
    *driver = (struct driver){
        .wiring = {guest_memory_new(DRIVER_RAM, NULL), count_interrupt, driver, 5},
    };
    cr_assert(driver->wiring.memory);
}

void driver_release(struct driver *driver)
{
    if (driver->device)
        driver->device->ops->free(driver->device);
    guest_memory_free(driver->wiring.memory);
}

uint32_t driver_read(struct driver *driver, uint32_t offset)
{
    uint32_t value = 0;
    driver->device->ops->read(driver->device, offset, &value, sizeof(value));
    return value;
}

void driver_write(struct driver *driver, uint32_t offset, uint32_t value)
{
    driver->device->ops->write(driver->device, offset, &value, sizeof(value));
}

void *driver_ram(struct driver *driver, uint64_t address)
{
    return driver->wiring.memory->host + address;
}

void driver_settle(void)
{
    event_base_loop(loop_base(), EVLOOP_NONBLOCK);
}

static void set_up_queue(struct driver *driver, unsigned index)
{
    uint32_t base = 0x10000 * (index + 1);
    memset(driver_ram(driver, base), 0, 0x3000);
    driver->queues[index] = (struct driver_queue){
        .ring = {DRIVER_QUEUE_SIZE, driver_ram(driver, base), driver_ram(driver, base + 0x1000),
                 driver_ram(driver, base + 0x2000)},
    };
    driver_write(driver, VIRTIO_MMIO_QUEUE_SEL, index);
    driver_write(driver, VIRTIO_MMIO_QUEUE_NUM, DRIVER_QUEUE_SIZE);
    driver_write(driver, VIRTIO_MMIO_QUEUE_DESC_LOW, base);
    driver_write(driver, VIRTIO_MMIO_QUEUE_AVAIL_LOW, base + 0x1000);
    driver_write(driver, VIRTIO_MMIO_QUEUE_USED_LOW, base + 0x2000);
    driver_write(driver, VIRTIO_MMIO_QUEUE_READY, 1);
}

void driver_restart(struct driver *driver, uint64_t features)
{
    features |= FEATURE(VIRTIO_F_VERSION_1) | FEATURE(VIRTIO_RING_F_EVENT_IDX);
    uint32_t status = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;
    driver_write(driver, VIRTIO_MMIO_STATUS, 0);
    driver_write(driver, VIRTIO_MMIO_STATUS, status);
    for (uint32_t half = 0; half < 2; half++) {
        driver_write(driver, VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
        driver_write(driver, VIRTIO_MMIO_DRIVER_FEATURES, (uint32_t)(features >> (32 * half)));
    }
    status |= VIRTIO_CONFIG_S_FEATURES_OK;
    driver_write(driver, VIRTIO_MMIO_STATUS, status);
    cr_assert_eq(driver_read(driver, VIRTIO_MMIO_STATUS), status);
    for (unsigned i = 0; i < DRIVER_QUEUES; i++)
        set_up_queue(driver, i);
    driver_write(driver, VIRTIO_MMIO_STATUS, status | VIRTIO_CONFIG_S_DRIVER_OK);
    driver_settle();
}

void driver_start(struct driver *driver, struct device *device, uint64_t features)
{
    cr_assert(device);
    driver->device = device;
    device->ops->resume(device);
    driver_restart(driver, features);
}

void driver_move_to(struct driver *driver, struct device *copy)
{
    struct error err;
    size_t size;
    driver->device->ops->pause(driver->device);
    uint8_t *state = driver->device->ops->save(driver->device, &size);
    driver->device->ops->free(driver->device);
    driver->device = copy;
    cr_assert(copy->ops->restore(copy, state, size, &err), "%s", err.message);
    free(state);
    copy->ops->resume(copy);
    driver_settle();
}

uint16_t driver_add(struct driver *driver, unsigned index, const struct driver_part *parts,
                    size_t count)
{
    struct driver_queue *queue = &driver->queues[index];
    uint16_t head = queue->next_descriptor;
    for (size_t i = 0; i < count; i++) {
        struct vring_desc *descriptor = &queue->ring.desc[queue->next_descriptor];
        queue->next_descriptor = (queue->next_descriptor + 1) % DRIVER_QUEUE_SIZE;
        *descriptor = (struct vring_desc){
            .addr = parts[i].address,
            .len = parts[i].length,
            .flags = (parts[i].writable ? VRING_DESC_F_WRITE : 0) |
                     (i + 1 < count ? VRING_DESC_F_NEXT : 0),
            .next = queue->next_descriptor,
        };
    }
    queue->ring.avail->ring[queue->ring.avail->idx++ % DRIVER_QUEUE_SIZE] = head;
    return head;
}

void driver_kick(struct driver *driver, unsigned index)
{
    struct driver_queue *queue = &driver->queues[index];
    uint16_t event;
    memcpy(&event, queue->ring.used->ring + DRIVER_QUEUE_SIZE, sizeof(event));
    if (vring_need_event(event, queue->ring.avail->idx, queue->announced))
        driver_write(driver, VIRTIO_MMIO_QUEUE_NOTIFY, index);
    queue->announced = queue->ring.avail->idx;
    driver_settle();
}

bool driver_take(struct driver *driver, unsigned index, struct vring_used_elem *used)
{
    struct driver_queue *queue = &driver->queues[index];
    if (queue->seen_used == queue->ring.used->idx) {
        vring_used_event(&queue->ring) = queue->seen_used;
        return false;
    }
    *used = queue->ring.used->ring[queue->seen_used++ % DRIVER_QUEUE_SIZE];
    return true;
}

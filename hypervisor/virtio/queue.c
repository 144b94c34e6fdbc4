#include "hypervisor/virtio/queue.h"

#include <linux/virtio_ring.h>

enum {
    /* Both rings are a flags word, an index, the entries, and an event index for the other ring. */
    RING_FLAGS = 0,
    RING_INDEX = 2,
    RING_ENTRIES = 4,
    RING_PERIOD = UINT16_MAX + 1,
};

bool virtq_fail(struct virtq *queue, const char *fault)
{
    if (!queue->fault)
        queue->fault = fault;
    return false;
}

/* Only these four touch the rings. */
static uint16_t read_word(const uint16_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

/* Later loads are not done before it, which is what keeps both sides from going to sleep. */
static void write_word(uint16_t *word, uint16_t value)
{
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

static struct vring_desc read_descriptor(const struct vring_desc *descriptor)
{
    return *(const volatile struct vring_desc *)descriptor;
}

static void write_used(struct vring_used_elem *entry, uint32_t head, uint32_t written)
{
    *entry = (struct vring_used_elem){.id = head, .len = written};
}

/* The rings' indexes run freely, and are all that is meant to wrap. */
static uint16_t wrapped(int index)
{
    return (uint16_t)((index + RING_PERIOD) % RING_PERIOD);
}

static uint64_t available_entry(size_t index)
{
    return RING_ENTRIES + index * sizeof(uint16_t);
}

static uint64_t used_entry(size_t index)
{
    return RING_ENTRIES + index * sizeof(struct vring_used_elem);
}

static bool area_valid(struct virtq *queue, uint64_t address, uint64_t size, uint64_t alignment)
{
    return address % alignment == 0 && guest_memory_at(queue->memory, address, size, GUEST_READ);
}

/* Once this has passed, the accessors below cannot fail. The transport's lock keeps the driver
 * from moving the rings meanwhile. */
static bool usable(struct virtq *queue)
{
    uint32_t size = queue->size;
    if (!queue->ready || queue->fault)
        return false;
    if (size == 0 || size > VIRTQ_SIZE_MAX || (size & (size - 1)) != 0)
        return virtq_fail(queue, "the queue's size is not a power of two within the limit");
    if (!area_valid(queue, queue->descriptors, size * sizeof(struct vring_desc),
                    VRING_DESC_ALIGN_SIZE) ||
        !area_valid(queue, queue->available, available_entry(size) + 2, VRING_AVAIL_ALIGN_SIZE) ||
        !area_valid(queue, queue->used, used_entry(size) + 2, VRING_USED_ALIGN_SIZE))
        return virtq_fail(queue, "a ring is misaligned or outside RAM");
    return true;
}

static uint16_t load(const struct virtq *queue, uint64_t address)
{
    return read_word(guest_memory_at(queue->memory, address, sizeof(uint16_t), GUEST_READ));
}

static void store(const struct virtq *queue, uint64_t address, uint16_t value)
{
    write_word(guest_memory_at(queue->memory, address, sizeof(value), GUEST_WRITE), value);
}

static uint16_t waiting(const struct virtq *queue)
{
    return wrapped(load(queue, queue->available + RING_INDEX) - queue->next_available);
}

static struct vring_desc descriptor_at(const struct virtq *queue, uint16_t index)
{
    size_t size = sizeof(struct vring_desc);
    return read_descriptor(
        guest_memory_at(queue->memory, queue->descriptors + index * size, size, GUEST_READ));
}

static bool add_part(struct virtq *queue, struct virtq_chain *chain, struct vring_desc descriptor)
{
    bool writable = descriptor.flags & VRING_DESC_F_WRITE;
    if (descriptor.flags & VRING_DESC_F_INDIRECT)
        return virtq_fail(queue, "a descriptor is indirect, which was not offered");
    if (!writable && chain->writable.count > 0)
        return virtq_fail(queue, "a readable descriptor follows a writable one");
    if (chain->readable.size + chain->writable.size + descriptor.len >
        (queue->names_pages ? VIRTQ_NAMED_BYTES_MAX : VIRTQ_CHAIN_BYTES_MAX))
        return virtq_fail(queue, "a request is too large");
    if (descriptor.len == 0)
        return true;

    void *data = guest_memory_at(queue->memory, descriptor.addr, descriptor.len,
                                 writable && !queue->names_pages ? GUEST_WRITE : GUEST_READ);
    if (!data && writable)
        return virtq_fail(queue, "a writable buffer is outside RAM");
    if (!data) {
        chain->incomplete = true;
        return true;
    }
    struct scatter *side = writable ? &chain->writable : &chain->readable;
    chain->parts[chain->readable.count + chain->writable.count] =
        (struct iovec){data, descriptor.len};
    side->count++;
    side->size += descriptor.len;
    return true;
}

static bool follow_chain(struct virtq *queue, struct virtq_chain *chain)
{
    chain->readable = chain->writable = (struct scatter){.parts = chain->parts};
    chain->incomplete = false;

    uint16_t index = chain->head;
    /*@ loop invariant length <= queue->size && part_count(chain) <= length;
        loop invariant gathered(chain, queue->memory);
        loop assigns length, index, queue->fault, DIRTY, GATHERING(chain);
        loop variant queue->size - length; */
    for (uint32_t length = 0; length < queue->size; length++) {
        if (index >= queue->size)
            return virtq_fail(queue, "a descriptor's number is out of range");
        struct vring_desc descriptor = descriptor_at(queue, index);
        if (!add_part(queue, chain, descriptor))
            return false;
        if (!(descriptor.flags & VRING_DESC_F_NEXT)) {
            chain->writable.parts += chain->readable.count;
            return true;
        }
        index = descriptor.next;
    }
    return virtq_fail(queue, "a chain of descriptors loops");
}

bool virtq_pop(struct virtq *queue, struct virtq_chain *chain)
{
    if (!usable(queue))
        return false;
    uint16_t count = waiting(queue);
    uint64_t event = queue->used + used_entry(queue->size);
    /* Storing what is there already would cost each restored copy a page of its own. */
    if (count == 0 && queue->event_index && load(queue, event) != queue->next_available) {
        store(queue, event, queue->next_available);
        count = waiting(queue);
    }
    if (count == 0)
        return false;
    if (count > queue->size)
        return virtq_fail(queue, "more requests are available than the queue holds");

    chain->head =
        load(queue, queue->available + available_entry(queue->next_available % queue->size));
    if (!follow_chain(queue, chain))
        return false;
    queue->next_available = wrapped(queue->next_available + 1);
    return true;
}

void virtq_push(struct virtq *queue, uint16_t head, size_t written)
{
    if (!usable(queue))
        return;
    uint64_t entry = queue->used + used_entry(queue->next_used % queue->size);
    write_used(guest_memory_at(queue->memory, entry, sizeof(struct vring_used_elem), GUEST_WRITE),
               head, (uint32_t)written);
    queue->next_used = wrapped(queue->next_used + 1);
}

void virtq_rewind(struct virtq *queue, uint16_t pops, uint16_t pushes)
{
    queue->next_available = wrapped(queue->next_available - pops);
    queue->next_used = wrapped(queue->next_used - pushes);
}

bool virtq_publish(struct virtq *queue)
{
    uint16_t before = queue->published_used;
    if (before == queue->next_used || !usable(queue))
        return false;
    store(queue, queue->used + RING_INDEX, queue->next_used);
    queue->published_used = queue->next_used;
    if (!queue->event_index)
        return !(load(queue, queue->available + RING_FLAGS) & VRING_AVAIL_F_NO_INTERRUPT);
    /* Whether the entry that the driver wants to hear of is among those just published. */
    uint16_t event = load(queue, queue->available + available_entry(queue->size));
    return wrapped(event - before) < wrapped(queue->next_used - before);
}

/* The contracts of hypervisor/virtio/queue.c. */

#include <linux/virtio_ring.h>

#include "hypervisor/virtio/queue.h"
#include "tests/prove.d/model.h"

#define GATHERING(chain)                                                                           \
    chain->readable.count, chain->readable.size, chain->writable.count, chain->writable.size,      \
        chain->incomplete, chain->parts[(0)..VIRTQ_SIZE_MAX - 1]
#define DIRTY BITMAP(the_memory, dirty)

/*@
// Nothing is said of what the driver sets, nor of the indexes.
predicate queue_ok(struct virtq *queue) =
    \valid(queue) && queue->memory == the_memory && memory_ok(the_memory) &&
    \base_addr(queue) != \base_addr(the_memory) &&
    \base_addr(queue) != \base_addr(the_memory->dirty);

predicate chain_ok(struct virtq_chain *chain, struct virtq *queue) =
    \valid(chain) && \base_addr(chain) != \base_addr(queue) &&
    \base_addr(chain) != \base_addr(the_memory) &&
    \base_addr(chain) != \base_addr(the_memory->dirty);

predicate area(integer address, integer length, integer alignment) =
    address % alignment == 0 && mapped(the_memory->size, address, length);

predicate rings_ok(struct virtq *queue) =
    0 < queue->size <= VIRTQ_SIZE_MAX && area(queue->descriptors, 16 * queue->size, 16) &&
    area(queue->available, 6 + 2 * queue->size, 2) && area(queue->used, 6 + 8 * queue->size, 4);

predicate reachable(void *pointer, integer length, integer alignment) =
    in_ram(the_memory, pointer, length) && offset_in(the_memory, pointer) % alignment == 0;

logic integer part_count(struct virtq_chain *chain) = chain->readable.count + chain->writable.count;

predicate gathered(struct virtq_chain *chain, struct guest_memory *memory) =
    0 <= chain->readable.count && 0 <= chain->writable.count &&
    0 <= chain->readable.size && 0 <= chain->writable.size &&
    part_count(chain) <= VIRTQ_SIZE_MAX &&
    chain->readable.size + chain->writable.size <= 128 << 20 &&
    \forall integer i; 0 <= i < part_count(chain) ==>
        chain->parts[i].iov_len > 0 &&
        in_ram(memory, chain->parts[i].iov_base, chain->parts[i].iov_len);

// What a device is given: two runs of the chain's own array, each part of which lies in RAM.
predicate request(struct virtq_chain *chain) =
    gathered(chain, the_memory) && chain->readable.parts == &chain->parts[0] &&
    chain->writable.parts == &chain->parts[chain->readable.count];
*/

/*@ requires queue_ok(queue) && chain_ok(chain, queue);
    ensures \result ==> request(chain); */
bool virtq_pop(struct virtq *queue, struct virtq_chain *chain);

/*@ requires queue_ok(queue) && written <= UINT32_MAX; */
void virtq_push(struct virtq *queue, uint16_t head, size_t written);

/*@ requires queue_ok(queue); */
void virtq_rewind(struct virtq *queue, uint16_t pops, uint16_t pushes);

/*@ requires queue_ok(queue); */
bool virtq_publish(struct virtq *queue);

/*@ requires \valid(queue);
    assigns queue->fault;
    ensures !\result; */
bool virtq_fail(struct virtq *queue, const char *fault);

/*@ requires -65536 <= index <= 65536;
    assigns \nothing; */
static uint16_t wrapped(int index);

/*@ requires index <= VIRTQ_SIZE_MAX;
    assigns \nothing;
    ensures \result == 4 + 2 * index; */
static uint64_t available_entry(size_t index);

/*@ requires index <= VIRTQ_SIZE_MAX;
    assigns \nothing;
    ensures \result == 4 + 8 * index; */
static uint64_t used_entry(size_t index);

/*@ requires queue_ok(queue) && alignment > 0;
    assigns DIRTY;
    ensures \result ==> area(address, size, alignment); */
static bool area_valid(struct virtq *queue, uint64_t address, uint64_t size, uint64_t alignment);

/*@ requires queue_ok(queue);
    assigns queue->fault, DIRTY;
    ensures \result ==> rings_ok(queue); */
static bool usable(struct virtq *queue);

/*@ requires queue_ok(queue) && area(address, 2, 2);
    assigns DIRTY; */
static uint16_t load(const struct virtq *queue, uint64_t address);

/*@ requires queue_ok(queue) && area(address, 2, 2);
    assigns DIRTY; */
static void store(const struct virtq *queue, uint64_t address, uint16_t value);

/*@ requires queue_ok(queue) && rings_ok(queue);
    assigns DIRTY; */
static uint16_t waiting(const struct virtq *queue);

/*@ requires queue_ok(queue) && rings_ok(queue) && index < queue->size;
    assigns DIRTY; */
static struct vring_desc descriptor_at(const struct virtq *queue, uint16_t index);

/*@ requires queue_ok(queue) && chain_ok(chain, queue);
    requires gathered(chain, the_memory) && part_count(chain) < VIRTQ_SIZE_MAX;
    assigns queue->fault, DIRTY, GATHERING(chain);
    ensures gathered(chain, the_memory) && part_count(chain) <= \old(part_count(chain)) + 1; */
static bool add_part(struct virtq *queue, struct virtq_chain *chain, struct vring_desc descriptor);

/*@ requires queue_ok(queue) && chain_ok(chain, queue) && rings_ok(queue);
    ensures \result ==> request(chain);
    ensures \valid(queue); */
static bool follow_chain(struct virtq *queue, struct virtq_chain *chain);

/* The accessors are assumed. Each call may return anything. */

/*@ requires reachable((void *)word, sizeof(*word), 2);
    assigns \nothing; */
static uint16_t read_word(const uint16_t *word);

/*@ requires reachable((void *)word, sizeof(*word), 2);
    assigns \nothing; */
static void write_word(uint16_t *word, uint16_t value);

/*@ requires reachable((void *)descriptor, sizeof(*descriptor), 8);
    assigns \nothing; */
static struct vring_desc read_descriptor(const struct vring_desc *descriptor);

/*@ requires reachable((void *)entry, sizeof(*entry), 4);
    assigns \nothing; */
static void write_used(struct vring_used_elem *entry, uint32_t head, uint32_t written);

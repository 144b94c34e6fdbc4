/* The contracts of hypervisor/memory/guest.c. */

/* This file works out pointers into RAM, and each must point into it or just past it. */
#define BYTES_VALID(memory) \valid(memory->host + ((0)..memory->size - 1))

#include "tests/prove.d/model.h"

/* What Frama-C's C library lacks, as glibc has it. */
#define MIN(a, b) (((a) < (b)) ? (a) : (b))
#define MAX(a, b) (((a) > (b)) ? (a) : (b))
#define howmany(x, y) (((x) + ((y)-1)) / (y))
#define MAP_NORESERVE 0x4000
#define MADV_DONTNEED 4
#define MADV_NOHUGEPAGE 15

/*@ requires memory_ok(memory) && in_ram(memory, pointer, 0);
    assigns \nothing;
    ensures \result == offset_in(memory, pointer); */
static uint64_t offset_of(const struct guest_memory *memory, const void *pointer);

/*@ requires memory_ok(memory) && in_ram(memory, pointer, 0);
    assigns BITMAP(memory, dirty); */
void guest_memory_written(struct guest_memory *memory, const void *pointer, uint64_t length);

/*@ requires word <= RAM_MAX;
    assigns \nothing; */
static uint64_t bits_below(uint64_t word, uint64_t page);

/*@ requires word <= RAM_MAX;
    assigns \nothing; */
static uint64_t bits_within(uint64_t word, uint64_t first, uint64_t end);

/*@ requires memory_ok(memory) && (page + count) * 4096 <= memory->size; */
void guest_memory_layered(struct guest_memory *memory, uint64_t page, uint64_t count);

/*@ requires memory_ok(memory) && memory == the_memory && in_ram(memory, pointer, length); */
void guest_memory_discard(struct guest_memory *memory, const void *pointer, uint64_t length);

/*@ requires memory_ok(memory); */
uint64_t guest_memory_end(const struct guest_memory *memory);

/* The rest are assumed. */

/*@ requires in_ram(the_memory, at, size);
    assigns \nothing; */
static void *map_zeros(void *at, uint64_t size);

/*@ requires in_ram(the_memory, at, size);
    assigns \nothing; */
int madvise(void *at, size_t size, int advice);

/*@ requires \valid(word);
    assigns *word; */
uint64_t __atomic_fetch_or(uint64_t *word, uint64_t bits, int order);

/* What the proofs say of guest RAM, and the contract of the door to it.
 *
 * RAM is never declared valid, so code that reads or writes it directly has a goal that cannot be
 * proved. It must call an accessor that requires in_ram, and of whose result nothing is known. */
#pragma once

#include "hypervisor/memory/guest.h"

#ifndef BYTES_VALID
#define BYTES_VALID(memory) (0 == 0)
#endif

#define RAM_MAX (1LL << 46)
#define HOLE_START (3LL << 30)
#define HOLE_END (4LL << 30)
#define BITMAP(memory, name) memory->name[(0)..memory->size / 4096 / 64 - 1]

_Static_assert(HOLE_START == GUEST_HOLE_START && HOLE_END == GUEST_HOLE_END, "the hole has moved");

/* Lets a contract name the RAM that a pointer must be in. */
extern struct guest_memory *const the_memory;

/*@
// As guest_memory_new makes it.
predicate memory_ok(struct guest_memory *memory) =
    \valid(memory) && memory->host != \null && BYTES_VALID(memory) &&
    0 < memory->size <= RAM_MAX && memory->size % (1 << 20) == 0 &&
    \valid(memory->dirty + (0 .. memory->size / 4096 / 64 - 1)) &&
    \valid(memory->layered + (0 .. memory->size / 4096 / 64 - 1)) &&
    \base_addr(memory->dirty) != \base_addr(memory) &&
    \base_addr(memory->layered) != \base_addr(memory);

logic integer offset_in(struct guest_memory *memory, void *pointer) =
    (uint8_t *)pointer - memory->host;

predicate in_ram(struct guest_memory *memory, void *pointer, integer length) =
    \base_addr((uint8_t *)pointer) == \base_addr(memory->host) &&
    0 <= offset_in(memory, pointer) && offset_in(memory, pointer) + length <= memory->size;

// Whether the guest has RAM at `address`, and at the rest of `length` bytes from there.
predicate mapped(integer size, integer address, integer length) =
    (address < size && address < HOLE_START &&
     address + length <= size && address + length <= HOLE_START) ||
    (address >= HOLE_END && address - HOLE_END + HOLE_START < size &&
     address - HOLE_END + HOLE_START + length <= size);

logic integer offset_for(integer address) =
    address < HOLE_END ? address : address - HOLE_END + HOLE_START;
*/

/*@ requires memory_ok(memory);
    assigns BITMAP(memory, dirty);
    ensures !mapped(memory->size, address, length) ==> \result == \null;
    ensures mapped(memory->size, address, length) ==>
        \result != \null && in_ram(memory, \result, length) &&
        offset_in(memory, \result) == offset_for(address); */
void *guest_memory_at(struct guest_memory *memory, uint64_t address, uint64_t length,
                      enum guest_access access);

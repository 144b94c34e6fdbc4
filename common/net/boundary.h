/* The operator's boundary: the addresses that no tenant's rule can open. The narrowest range that
 * holds an address decides; of two equal ones, the one whose kind comes later below. */
#pragma once

#include "common/net/range.h"
#include "common/net/verdict.h"

enum boundary_kind {
    BOUNDARY_INTERNET,
    BOUNDARY_PRIVATE,
    BOUNDARY_LINK_LOCAL,
    BOUNDARY_NODE,
    BOUNDARY_ALLOWED,
    BOUNDARY_DENIED,
    BOUNDARY_RESERVED, /* loopback, multicast and sandboxes' own addresses */
};

struct boundary_entry {
    struct range range;
    enum boundary_kind kind;
};

/* No two entries have the same range. */
struct boundary {
    struct boundary_entry *entries;
    size_t count;
};

/* Replaces the content, which may be zeroed, with the built-in ranges. */
void boundary_reset(struct boundary *boundary);
void boundary_add(struct boundary *boundary, struct range range, enum boundary_kind kind);

const struct boundary_entry *boundary_find(const struct boundary *boundary, uint32_t address);
bool boundary_kind_open(enum boundary_kind kind);
struct verdict boundary_judge(const struct boundary *boundary, uint32_t address);
/* Whether the range lies within one that is never open. */
bool boundary_reserved(struct range range);

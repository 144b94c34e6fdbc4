#include "common/net/boundary.h"

#include "common/base/alloc.h"
#include "common/base/text.h"

#define IP(a, b, c, d) ((uint32_t)(a) << 24 | (b) << 16 | (c) << 8 | (d))

static const struct boundary_entry built_in[] = {
    {{IP(0, 0, 0, 0), 0}, BOUNDARY_INTERNET},
    {{IP(0, 0, 0, 0), 8}, BOUNDARY_RESERVED},
    {{IP(10, 0, 0, 0), 8}, BOUNDARY_PRIVATE},
    {{IP(100, 64, 0, 0), 10}, BOUNDARY_PRIVATE},
    {{IP(127, 0, 0, 0), 8}, BOUNDARY_RESERVED},
    {{IP(168, 63, 129, 16), 32}, BOUNDARY_PRIVATE}, /* Azure's host agent */
    {{IP(169, 254, 0, 0), 16}, BOUNDARY_LINK_LOCAL},
    {{IP(172, 16, 0, 0), 12}, BOUNDARY_PRIVATE},
    {{IP(192, 0, 0, 0), 24}, BOUNDARY_RESERVED},
    {{IP(192, 168, 0, 0), 16}, BOUNDARY_PRIVATE},
    {{IP(224, 0, 0, 0), 3}, BOUNDARY_RESERVED},
};

static const char *const kind_names[] = {
    [BOUNDARY_INTERNET] = "the internet",       [BOUNDARY_PRIVATE] = "private range",
    [BOUNDARY_LINK_LOCAL] = "link-local range", [BOUNDARY_NODE] = "the node's address",
    [BOUNDARY_ALLOWED] = "operator's allow",    [BOUNDARY_DENIED] = "operator's deny",
    [BOUNDARY_RESERVED] = "reserved range",
};

void boundary_reset(struct boundary *boundary)
{
    boundary->count = 0;
    for (size_t i = 0; i < ARRAY_SIZE(built_in); i++)
        array_append(boundary->entries, boundary->count, built_in[i]);
}

bool boundary_reserved(struct range range)
{
    for (size_t i = 0; i < ARRAY_SIZE(built_in); i++) {
        if (built_in[i].kind == BOUNDARY_RESERVED && range.length >= built_in[i].range.length &&
            range_contains(built_in[i].range, range.first))
            return true;
    }
    return false;
}

void boundary_add(struct boundary *boundary, struct range range, enum boundary_kind kind)
{
    if (boundary_reserved(range))
        return;
    for (size_t i = 0; i < boundary->count; i++) {
        struct boundary_entry *entry = &boundary->entries[i];
        if (entry->range.first == range.first && entry->range.length == range.length) {
            entry->kind = MAX(entry->kind, kind);
            return;
        }
    }
    array_append(boundary->entries, boundary->count, ((struct boundary_entry){range, kind}));
}

const struct boundary_entry *boundary_find(const struct boundary *boundary, uint32_t address)
{
    const struct boundary_entry *found = &boundary->entries[0];
    for (size_t i = 1; i < boundary->count; i++) {
        const struct boundary_entry *entry = &boundary->entries[i];
        if (range_contains(entry->range, address) && entry->range.length > found->range.length)
            found = entry;
    }
    return found;
}

bool boundary_kind_open(enum boundary_kind kind)
{
    return kind == BOUNDARY_INTERNET || kind == BOUNDARY_ALLOWED;
}

struct verdict boundary_judge(const struct boundary *boundary, uint32_t address)
{
    const struct boundary_entry *entry = boundary_find(boundary, address);
    struct verdict verdict = {.allowed = boundary_kind_open(entry->kind)};
    char range[RANGE_TEXT_SIZE];
    if (entry->kind == BOUNDARY_INTERNET)
        text_copy(verdict.rule, sizeof(verdict.rule), "default");
    else
        text_format(verdict.rule, sizeof(verdict.rule), "%s %s", kind_names[entry->kind],
                    range_format(entry->range, range));
    return verdict;
}

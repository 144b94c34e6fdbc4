/* Some events that go to one webhook side by side, and the one commit that notes how each fared. */
#pragma once

#include "common/base/error.h"
#include "proto/event.pb-c.h"

enum {
    ROUND_MAX = 8
};

struct parcel {
    Cube__Event *event;
    uint32_t attempts; /* before this one */
};

/* It owns all that it points to. */
struct round {
    Cube__Webhook *webhook;
    void *sealed; /* the secret */
    size_t sealed_size;
    int64_t place; /* the id of the last event that needs no first attempt after this round */
    struct parcel parcels[ROUND_MAX];
    size_t count;
};

void round_clear(struct round *round);
/* Waits. It fails only if the outcome cannot be stored. */
bool round_deliver(const struct round *round, struct error *err);

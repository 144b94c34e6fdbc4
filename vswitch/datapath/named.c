#include "vswitch/datapath/named.h"

#include <arpa/inet.h>
#include <bpf/bpf.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "vswitch/datapath/datapath.h"

static void erase(uint32_t serial, uint32_t address)
{
    bpf_map_delete_elem(datapath.named, &(struct named_key){serial, htonl(address)});
}

void named_add(struct named_addresses *named, uint32_t serial, uint32_t address)
{
    size_t at = 0;
    while (at < named->count && named->items[at] != address)
        at++;
    if (at == NAMED_PER_SANDBOX)
        erase(serial, named->items[at = 0]);
    if (at == named->count) {
        array_append(named->items, named->count, address);
    } else {
        memmove(named->items + at, named->items + at + 1,
                (named->count - at - 1) * sizeof(address));
        named->items[named->count - 1] = address;
    }
    bpf_map_update_elem(datapath.named, &(struct named_key){serial, htonl(address)}, &(uint8_t){1},
                        BPF_ANY);
}

void named_forget(struct named_addresses *named, uint32_t serial)
{
    for (size_t i = 0; i < named->count; i++)
        erase(serial, named->items[i]);
    free(named->items);
    *named = (struct named_addresses){0};
}

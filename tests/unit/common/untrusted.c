#include "common/channel/untrusted.h"

#include <criterion/criterion.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/channel/channel.h"
#include "common/layer/changes.h"

static void *unpack_listing(const void *data, size_t size)
{
    return untrusted_unpack(&cube__agent_changes__descriptor, data, size, CHANNEL_MESSAGE_MAX);
}

Test(untrusted, the_longest_honest_listing_is_taken)
{
    uint8_t path[20 * MIB / LAYER_CHANGES_MAX + 1] = {0};
    Cube__AgentChange change = CUBE__AGENT_CHANGE__INIT;
    change.path = (ProtobufCBinaryData){sizeof(path), path};
    change.size = change.modified_ns = change.changed_ns = INT64_MAX;
    auto_free Cube__AgentChange **list = xcalloc(LAYER_CHANGES_MAX, sizeof(void *));
    Cube__AgentChanges changes = CUBE__AGENT_CHANGES__INIT;
    for (changes.changes = list; changes.n_changes < LAYER_CHANGES_MAX;)
        list[changes.n_changes++] = &change;
    size_t size;
    auto_free uint8_t *packed = message_pack(&changes, &size);
    auto_message Cube__AgentChanges *taken = unpack_listing(packed, size);
    cr_assert(size < CHANNEL_MESSAGE_MAX && taken && taken->n_changes == LAYER_CHANGES_MAX);
}

Test(untrusted, countless_empty_fields_are_refused_whether_they_are_known_or_not)
{
    const size_t size = 4 * MIB;
    auto_free uint8_t *packed = xcalloc(1, size);
    for (uint8_t number = 1; number <= 2; number++) {
        for (size_t i = 0; i < size; i += 2)
            packed[i] = number << 3 | 2;
        cr_assert_null(unpack_listing(packed, size));
    }
}

enum {
    FLOOD = 1000
};

static size_t messages_read, read_at_other_turn;

static void take_other_turn(void *unused)
{
    (void)unused;
    task_sleep(0);
    read_at_other_turn = messages_read;
}

static void read_flood(void *fd)
{
    task_start(take_other_turn, NULL);
    for (; messages_read < FLOOD; messages_read++) {
        auto_message void *chunk = untrusted_read(*(int *)fd, &cube__channel_chunk__descriptor,
                                                  CHANNEL_ERROR_MAX, 60000, NULL);
        cr_assert(chunk);
    }
}

Test(untrusted, a_peer_that_never_pauses_does_not_keep_the_loop)
{
    static const uint32_t empty_messages[FLOOD];
    int pair[2];
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    cr_assert_eq(write(pair[1], empty_messages, sizeof(empty_messages)), sizeof(empty_messages));
    read_at_other_turn = FLOOD;
    task_run(read_flood, &pair[0]);
    cr_assert_lt(read_at_other_turn, 10);
}

#include "nodelet/container/parking.h"

#include <sys/socket.h>
#include <sys/syscall.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/channel/channel.h"

enum {
    AGENT_TIMEOUT_MS = 10000
};

static const int32_t end = CHANNEL_PARK_END;

int parking_copy_fd(pid_t pid, int number, struct error *err)
{
    auto_close int process = (int)syscall(SYS_pidfd_open, pid, 0);
    int fd = process < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, process, number, 0);
    if (fd < 0)
        error_format_errno(err, "take descriptor %d of process %d", number, pid);
    return fd;
}

bool parking_open(struct parking *parking, pid_t pid, struct error *err)
{
    parking->door = parking_copy_fd(pid, parking->door_number, err);
    if (parking->door < 0)
        return false;
    /* The agent chose the number, and root's write to a file or to netlink can do more than its. */
    int domain = 0;
    getsockopt(parking->door, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain});
    if (domain == AF_UNIX)
        return true;
    close_fd(&parking->door);
    return error_set(err, ERROR_INVALID, "the agent's door is not a unix socket");
}

bool parking_take(struct parking *parking, const char *channel, pid_t pid, struct error *err)
{
    *parking = (struct parking){.door = -1};
    auto_message Cube__AgentDoor *door = NULL;
    if (!channel_call(channel, "Park", NULL, &door, AGENT_TIMEOUT_MS * time_scale(), err))
        return false;
    parking->door_number = door->descriptor;
    if (!parking_open(parking, pid, err) ||
        !stream_write(parking->door, &end, sizeof end, TASK_FOREVER, err))
        return false;
    for (;;) {
        struct parked next;
        size_t count = 1;
        if (!stream_read_fds(parking->door, &next.number, sizeof next.number, &next.fd, &count,
                             TASK_FOREVER, err))
            return false;
        if (count == 0)
            return true;
        array_append(parking->parked, parking->count, next);
    }
}

bool parking_return(const struct parking *parking, struct error *err)
{
    for (size_t i = 0; i < parking->count; i++) {
        const struct parked *parked = &parking->parked[i];
        if (!stream_write_fds(parking->door, &parked->number, sizeof parked->number, &parked->fd, 1,
                              TASK_FOREVER, err))
            return false;
    }
    return stream_write(parking->door, &end, sizeof end, TASK_FOREVER, err);
}

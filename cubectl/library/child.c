#include "cubectl/library/child.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <link.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    CHILD_FD = 3,
    SMALL_REQUEST = 64,
    REPLY_SIZE_MAX = 64 << 20,
};

bool child_find(char path[PATH_MAX])
{
    Dl_info info;
    struct link_map *map = NULL;
    char own[PATH_MAX];
    /* The program itself has no name there. */
    bool shared =
        dladdr1((void *)child_find, &info, (void **)&map, RTLD_DL_LINKMAP) && *map->l_name;
    if (!realpath(shared ? map->l_name : "/proc/self/exe", own))
        return false;
    int length = snprintf(path, PATH_MAX, "%s/../bin/cube-box", dirname(own));
    errno = ENAMETOOLONG;
    return length < PATH_MAX;
}

/* Its log is ours only if CUBE_LOG asks for one. In a session of its own, it gets no signal from
 * the terminal, and can end the sandbox in good order whatever becomes of us. */
static int spawn(pid_t *pid, const char *path, int socket)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);
    int failure = posix_spawn_file_actions_adddup2(&actions, socket, CHILD_FD);
    bool logs = getenv("CUBE_LOG") && fcntl(STDERR_FILENO, F_GETFD) == 0;
    for (int fd = 0; !failure && fd <= (logs ? STDOUT_FILENO : STDERR_FILENO); fd++)
        failure = posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
    failure = failure ?: posix_spawn_file_actions_addclosefrom_np(&actions, CHILD_FD + 1);
    failure = failure
                  ?: posix_spawn(pid, path, &actions, &attributes, (char *[]){(char *)path, NULL},
                                 environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

bool child_start(struct child *child, const char *path)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return false;
    /* Ours must not take the place of a standard stream that the caller has closed. */
    int ours = fcntl(pair[0], F_DUPFD_CLOEXEC, CHILD_FD);
    int failure = ours < 0 ? errno : spawn(&child->pid, path, pair[1]);
    close(pair[0]);
    close(pair[1]);
    if (failure && ours >= 0)
        close(ours);
    child->socket = failure ? -1 : ours;
    errno = failure;
    return !failure;
}

void child_end(struct child *child)
{
    if (child->socket < 0)
        return;
    /* The end of the connection is what says that it has gone: the caller may reap it first. */
    shutdown(child->socket, SHUT_WR);
    char discarded[256];
    while (TEMP_FAILURE_RETRY(read(child->socket, discarded, sizeof(discarded))) > 0)
        continue;
    TEMP_FAILURE_RETRY(waitpid(child->pid, NULL, 0));
    close(child->socket);
    child->socket = -1;
}

static bool send_all(int socket, const uint8_t *data, size_t size)
{
    for (ssize_t count; size > 0; data += count, size -= (size_t)count)
        if ((count = TEMP_FAILURE_RETRY(send(socket, data, size, MSG_NOSIGNAL))) < 0)
            return false;
    return true;
}

bool child_send(const struct child *child, const Cube__EmbeddedRequest *request)
{
    size_t size = cube__embedded_request__get_packed_size(request);
    uint32_t length = htonl((uint32_t)size);
    uint8_t small[sizeof(length) + SMALL_REQUEST];
    uint8_t *bytes = size < SMALL_REQUEST ? small : malloc(sizeof(length) + size);
    if (!bytes)
        return false;
    memcpy(bytes, &length, sizeof(length));
    cube__embedded_request__pack(request, bytes + sizeof(length));
    bool sent = send_all(child->socket, bytes, sizeof(length) + size);
    if (bytes != small)
        free(bytes);
    return sent;
}

bool child_send_fds(const struct child *child, const int fds[3])
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(3 * sizeof(int))];
    } rights = {.space = {0}};
    rights.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(3 * sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(rights.space + CMSG_LEN(0), fds, 3 * sizeof(int));
    const struct msghdr message = {.msg_iov = &(struct iovec){"", 1},
                                   .msg_iovlen = 1,
                                   .msg_control = &rights,
                                   .msg_controllen = sizeof(rights)};
    return TEMP_FAILURE_RETRY(sendmsg(child->socket, &message, MSG_NOSIGNAL)) == 1;
}

static bool receive_all(int socket, void *data, size_t size)
{
    for (ssize_t count, done = 0; (size_t)done < size; done += count) {
        count = TEMP_FAILURE_RETRY(read(socket, (char *)data + done, size - (size_t)done));
        if (count == 0 || (count < 0 && errno == ECONNRESET))
            errno = EPIPE;
        if (count <= 0)
            return false;
    }
    return true;
}

Cube__EmbeddedReply *child_receive(const struct child *child)
{
    uint32_t length;
    if (!receive_all(child->socket, &length, sizeof(length)))
        return NULL;
    size_t size = ntohl(length);
    errno = EBADMSG;
    uint8_t *bytes = size <= REPLY_SIZE_MAX ? malloc(size + 1) : NULL;
    Cube__EmbeddedReply *reply = bytes && receive_all(child->socket, bytes, size)
                                     ? cube__embedded_reply__unpack(NULL, size, bytes)
                                     : NULL;
    free(bytes);
    return reply;
}

#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vswitch/root/helper.h"

static bool permits(struct root_request request)
{
    return root_helper_permits(&request, NULL);
}

Test(root_helper, touches_only_a_sandbox_link)
{
    cr_assert(permits((struct root_request){ROOT_CONNECT_LINK, .link.name = "cb-abc"}));
    cr_assert_not(permits((struct root_request){ROOT_CONNECT_LINK, .link.name = "eth0"}));
    cr_assert_not(permits((struct root_request){ROOT_CONNECT_LINK, .link.name = "cb-/../lo"}));
    struct root_request unended = {ROOT_CONNECT_LINK, .link.name = "cb-"};
    memset(unended.link.name + 3, 'a', IFNAMSIZ - 3);
    cr_assert_not(permits(unended));
    cr_assert_not(permits((struct root_request){ROOT_RESET_GUEST, .link.name = "cb-abc",
                                                .port.ifindex = if_nametoindex("lo")}));
    cr_assert_not(permits((struct root_request){ROOT_UNTRACK + 1, .link.name = "cb-abc"}));
}

Test(root_helper, untracks_none_of_the_hosts_own_connections)
{
    cr_assert_not(permits((struct root_request){ROOT_UNTRACK, .ended[0].local = htonl(0x0a000001),
                                                .ended_count = 1}));
    cr_assert_not(permits((struct root_request){ROOT_UNTRACK, .ended_count = SIZE_MAX}));
}

Test(root_helper, makes_no_link_into_the_hosts_own_namespace)
{
    cr_assert_eq(root_helper_open_network(getpid(), NULL), -1);
}

/* As a service with a private network has, or another runtime's container. */
Test(root_helper, makes_no_link_into_a_namespace_that_is_not_a_containers)
{
    int ends[2];
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    pid_t child = fork();
    if (child == 0) {
        bool apart = unshare(CLONE_NEWNET) == 0 || unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0;
        close(ends[0]);
        _exit(write(ends[1], &apart, 1) != 1 || read(ends[1], &apart, 1) != 0);
    }
    bool apart = false;
    cr_assert(read(ends[0], &apart, 1) == 1 && apart);
    int namespace = root_helper_open_network(child, NULL);
    close(ends[0]);
    waitpid(child, NULL, 0);
    cr_assert_eq(namespace, -1);
}

#include <criterion/criterion.h>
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
    cr_assert_not(permits((struct root_request){ROOT_RESET_GUEST + 1, .link.name = "cb-abc"}));
}

Test(root_helper, makes_no_link_into_the_hosts_own_namespace)
{
    cr_assert_not(
        permits((struct root_request){ROOT_CONNECT_LINK, .link.name = "cb-abc", .pid = getpid()}));
}

#include <criterion/criterion.h>
#include <sys/resource.h>

#include "common/base/share.h"
#include "common/http/settings.h"

Test(http_settings, a_server_that_is_full_to_its_reserve_has_descriptors_to_spare)
{
    const size_t files = 960;
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files, files}), 0);
    struct http_limits limits =
        http_settings_limits(&(struct http_settings){.max_connections = 8192});
    size_t used = limits.connections;
    while (share_has_reserve(0, used, limits.connections))
        used++;
    cr_assert_gt(used, files / 3);
    cr_assert_leq(2 * used + limits.surplus, files - files / 10);
}

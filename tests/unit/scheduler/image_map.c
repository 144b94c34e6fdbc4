#include <criterion/criterion.h>

#include "common/base/cleanup.h"
#include "scheduler/template/origin.h"

Test(image_map, the_first_rule_that_fits_the_full_name_applies)
{
    const char *items[] = {"ubuntu:22.04=template:jammy", "node=hub.test/node", "go=hub.test/go:1",
                           "ghcr.io/=mirror.test/gh/"};
    static const char *const cases[][2] = {
        {"alpine", "docker.io/library/alpine:latest"},
        {"docker.io/ubuntu:22.04", "template:jammy"},
        {"ubuntu:22.04.1", "docker.io/library/ubuntu:22.04.1"},
        {"node:22", "hub.test/node:22"},
        {"nodejs/node", "docker.io/nodejs/node:latest"},
        {"go:2", "hub.test/go:1"},
        {"ghcr.io/a/b@sha256:00", "mirror.test/gh/a/b@sha256:00"},
        {"localhost:5000/node", "localhost:5000/node:latest"},
        {"e2bdev/base:latest", "template:base"},
        {"template:team/web:v1", "template:team/web:v1"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        auto_free char *mapped =
            origin_map_image(&(struct config_list){items, ARRAY_SIZE(items)}, cases[i][0]);
        cr_assert_str_eq(mapped, cases[i][1]);
    }
}

#include <criterion/criterion.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "nodelet/container/spec.h"

Test(spec, a_pattern_among_the_paths_becomes_what_it_matches)
{
    char folder[] = "/tmp/cube-unit-XXXXXX";
    cr_assert(mkdtemp(folder) && chdir(folder) == 0);
    static const char *const made[] = {"cpu0/heat", "cpu1", "cpu12/heat", "cpufreq/heat"};
    for (size_t i = 0; i < ARRAY_SIZE(made); i++)
        cr_assert(folder_make(made[i], 0755, NULL));
    auto_json json_t *paths = json_pack("[ssss]", "none*", "cpu[0-9]*/heat", "plain", "no/*");
    spec_expand_paths(paths);
    tree_remove(folder, NULL);

    auto_free char *text = json_dumps(paths, 0);
    cr_assert(json_array_size(paths) == 3 && strstr(text, "\"plain\"") &&
                  strstr(text, "\"cpu0/heat\"") && strstr(text, "\"cpu12/heat\""),
              "%s", text);
}

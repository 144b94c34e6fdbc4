#include <criterion/criterion.h>

#include "cubectl/checkpoint/tree.h"

Test(tree, older_children_branch_off_and_the_newest_goes_on)
{
    static const char *const links[][2] = {{"a", ""},  {"b", "a"}, {"c", "b"}, {"d", "b"},
                                           {"e", "a"}, {"f", "e"}, {"g", ""}};
    auto_json json_t *history = json_pack("{ss s[]}", "head", "d", "snapshots");
    for (size_t i = 0; i < sizeof links / sizeof links[0]; i++)
        json_array_append_new(json_object_get(history, "snapshots"),
                              json_pack("{ss ss ss ss s[s*]}", "id", links[i][0], "parentID",
                                        links[i][1], "createdAt", "T", "savedState", "files",
                                        "names", i == 0 ? "team/first:default" : NULL));
    auto_free char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    tree_draw(out, history);
    fclose(out);
    cr_assert_str_eq(text, "* a  T  files  team/first:default\n"
                           "├─* b  T  files\n"
                           "│ ├─* c  T  files\n"
                           "│ * d  T  files  (head)\n"
                           "* e  T  files\n"
                           "* f  T  files\n"
                           "\n"
                           "* g  T  files\n");
}

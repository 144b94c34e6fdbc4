#include "cubectl/checkpoint/tree.h"

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "cubectl/frame/output.h"

struct tree {
    FILE *out;
    const char *head;
    /* Arrays of snapshots by their parent's id; "" has the roots. An entry goes once it is drawn.
     */
    json_t *children;
};

static void draw_line(const struct tree *tree, const json_t *snapshot, const char *margin)
{
    const char *id = json_get_text(snapshot, "id");
    const char *name = json_string_value(json_array_get(json_object_get(snapshot, "names"), 0));
    auto_free char *text =
        xasprintf("%s  %s  %s%s%s%s", id, json_get_text(snapshot, "createdAt"),
                  json_get_text(snapshot, "savedState"), name ? "  " : "", name ? name : "",
                  text_equal(id, tree->head) ? "  (head)" : "");
    fprintf(tree->out, "%s* ", margin);
    output_text(tree->out, text, false);
    fputc('\n', tree->out);
}

static void draw_from(struct tree *tree, json_t *first, const char *first_margin,
                      const char *margin)
{
    auto_free char *branch = xasprintf("%s├─", margin), *beside = xasprintf("%s│ ", margin);
    for (json_t *snapshot = first; snapshot;) {
        draw_line(tree, snapshot, snapshot == first ? first_margin : margin);
        const char *id = json_get_text(snapshot, "id");
        auto_json json_t *children = json_incref(json_object_get(tree->children, id));
        json_object_del(tree->children, id);
        size_t count = json_array_size(children);
        for (size_t i = 0; i + 1 < count; i++)
            draw_from(tree, json_array_get(children, i), branch, beside);
        snapshot = count ? json_array_get(children, count - 1) : NULL;
    }
}

void tree_draw(FILE *out, const json_t *history)
{
    auto_json json_t *children = json_object();
    size_t index;
    json_t *snapshot;
    json_array_foreach (json_object_get(history, "snapshots"), index, snapshot) {
        const char *parent = json_get_text(snapshot, "parentID");
        if (!json_object_get(children, parent))
            json_object_set_new(children, parent, json_array());
        json_array_append(json_object_get(children, parent), snapshot);
    }
    struct tree tree = {out, json_get_text(history, "head"), children};
    auto_json json_t *roots = json_incref(json_object_get(children, ""));
    json_array_foreach (roots, index, snapshot) {
        fputs(index > 0 ? "\n" : "", out);
        draw_from(&tree, snapshot, "", "");
    }
}

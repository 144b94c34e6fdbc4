#include "api-gw/frame/field.h"
#include "api-gw/mcp/tools/actions.h"
#include "common/base/alloc.h"
#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/http/url.h"

enum {
    UTF8_LENGTH_MAX = 4,
    /* Base64 of this much is as long as a text may be. */
    BINARY_MAX = OUTPUT_TEXT_MAX / 4 * 3,
};

static char *file_target(const struct call *call)
{
    auto_free char *path = url_encode(call_text(call, "path"));
    return xasprintf("/files?path=%s", path);
}

/* Reads on until `size` bytes are in `data`, or the file has ended. */
static bool fill(struct http_client *client, char *data, size_t *filled, size_t size,
                 struct error *err)
{
    ssize_t count = 1;
    while (*filled < size &&
           (count = http_client_read(client, data + *filled, size - *filled, err)) > 0)
        *filled += (size_t)count;
    return count >= 0;
}

/* Each of these shows the start of the data, and returns how many bytes that was. */

static size_t show_text(struct output *output, const char *data, size_t size)
{
    size_t shown = 0;
    while (shown < size) {
        size_t length = MAX(text_utf8_length(data + shown, size - shown), (size_t)1);
        if (shown + length > OUTPUT_TEXT_MAX)
            break;
        shown += length;
    }
    output_text(output, "%.*s", (int)shown, data);
    return shown;
}

static size_t show_binary(struct output *output, const char *data, size_t size)
{
    size_t shown = MIN(size, (size_t)BINARY_MAX);
    auto_free char *encoded = xmalloc(BASE64_SIZE(shown));
    base64_encode(encoded, data, shown);
    output_text(output, "[binary data, in base64]");
    output_text(output, "%s", encoded);
    return shown;
}

bool tool_read_file(struct call *call, struct error *err)
{
    intmax_t offset = field_int(call->arguments, "offset", 0);
    auto_free char *target = file_target(call);
    auto_free char *range = xasprintf("bytes=%jd-", offset);
    struct port_request request = {CALL_ENVD_PORT, "GET", target,
                                   .header = {offset ? "Range" : NULL, range}};
    const struct http_response *response;
    auto_http_client struct http_client *client = call_port(call, &request, &response, err);
    if (!client)
        return false;
    if (offset && response->status != 206)
        return error_set(err, ERROR_INVALID, "this file can be read only from its start");

    size_t size = 0;
    auto_free char *data = xmalloc(OUTPUT_IMAGE_MAX + 1);
    if (!fill(client, data, &size, OUTPUT_TEXT_MAX + UTF8_LENGTH_MAX, err))
        return false;
    if (!offset && output_image_type(data, size)) {
        if (!fill(client, data, &size, OUTPUT_IMAGE_MAX + 1, err))
            return false;
        output_image(&call->output, data, size);
        return true;
    }
    size_t shown = (memchr(data, '\0', size) ? show_binary : show_text)(&call->output, data, size);
    if (shown < size)
        output_text(&call->output, "[the file is cut here: read on with offset %jd]",
                    offset + (intmax_t)shown);
    return true;
}

bool tool_write_file(struct call *call, struct error *err)
{
    const char *content = call_text(call, "content");
    size_t size = strlen(content);
    auto_free char *decoded =
        field_bool(call->arguments, "base64", false) ? xmalloc(size + 1) : NULL;
    if (decoded && !base64_decode(decoded, &size, content, size))
        return error_set(err, ERROR_INVALID, "the content is not base64");
    auto_free char *target = file_target(call);
    struct port_request request = {CALL_ENVD_PORT,
                                   "POST",
                                   target,
                                   .content_type = "application/octet-stream",
                                   .data = decoded ? decoded : content,
                                   .size = size};
    auto_http_client struct http_client *client = call_port(call, &request, NULL, err);
    if (client)
        output_text(&call->output, "Wrote %zu bytes.", size);
    return client != NULL;
}

bool tool_list_files(struct call *call, struct error *err)
{
    auto_json json_t *reply = NULL;
    json_t *message = json_pack("{ss sI}", "path", call_text(call, "path"), "depth",
                                (json_int_t)field_int(call->arguments, "depth", 1));
    if (!call_envd(call, "/filesystem.Filesystem/ListDir", message, &reply, err))
        return false;
    auto_free struct clip *listing = xnew(struct clip);
    size_t i;
    json_t *entry;
    json_array_foreach (json_object_get(reply, "entries"), i, entry) {
        const char *size = json_get_text(entry, "size");
        /* As JSON, so that no name can pass for further lines. */
        auto_free char *path = json_dumps(json_object_get(entry, "path"), JSON_ENCODE_ANY);
        auto_free char *line =
            xasprintf("%s %s %s %s\n", json_get_text(entry, "permissions"),
                      json_get_text(entry, "owner"), *size ? size : "0", path ? path : "");
        clip_add_text(listing, line);
    }
    output_clip(&call->output, "", listing);
    return true;
}

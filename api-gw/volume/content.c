#include "api-gw/volume/content.h"

#include <limits.h>
#include <strings.h>
#include <sys/stat.h>

#include "api-gw/frame/field.h"
#include "api-gw/frame/route.h"
#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/channel/channel.h"
#include "common/cluster/stream.h"
#include "common/http/server.h"
#include "proto/volume.pb-c.h"

#define KIND(name) CUBE__VOLUME_OPERATION__KIND__##name

enum {
    /* What a container's user namespace has. */
    OWNER_MAX = 65535,
    MODE_MAX = 07777,
    DEPTH_MAX = 64,
    STALL_MS = 600000,
    CONNECT_MS = 10000,
};

/* One operation, on a connection to the volume's node. */
struct session {
    int fd;
    Cube__VolumeResult *result;
};

static void session_close(struct session *session)
{
    close_fd(&session->fd);
    message_free(session->result);
}

#define auto_session auto_cleanup(session_close)

static bool parse(const struct api_request *request, Cube__VolumeOperation *operation,
                  struct error *err)
{
    static const struct field fields[] = {{"uid", FIELD_INT, 0, OWNER_MAX, false},
                                          {"gid", FIELD_INT, 0, OWNER_MAX, false},
                                          {"mode", FIELD_INT, 0, MODE_MAX, false}};
    int64_t *const values[] = {&operation->uid, &operation->gid, &operation->mode};
    if (!fields_check(request->body, "", fields, ARRAY_SIZE(fields), err))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
        *values[i] = field_int(request->body, fields[i].name, -1);
        if (!api_query_int(request, fields[i].name, 0, fields[i].max, values[i], err))
            return false;
    }
    const char *path = api_query(request, "path"), *force = api_query(request, "force");
    if (text_empty(path) || strlen(path) >= PATH_MAX)
        return error_set(err, ERROR_INVALID, "path must be 1 to %d bytes", PATH_MAX - 1);
    operation->path = (char *)path;
    operation->force = force && strcasecmp(force, "true") == 0;
    if (force && !operation->force && strcasecmp(force, "false") != 0)
        return error_set(err, ERROR_INVALID, "force must be true or false");
    int64_t depth = 1;
    bool parsed = api_query_int(request, "depth", 1, DEPTH_MAX, &depth, err);
    operation->depth = (uint32_t)depth;
    return parsed;
}

static bool read_result(struct session *session, struct error *err)
{
    message_free(session->result);
    session->result = stream_read_message(session->fd, &cube__volume_result__descriptor,
                                          CHANNEL_MESSAGE_MAX, STALL_MS, err);
    if (!session->result)
        return error_prefix(err, "ask the volume's node");
    return !session->result->code ||
           error_set(err, session->result->code, "%s", session->result->message);
}

static bool session_open(struct session *session, const struct api_request *request,
                         Cube__VolumeOperation__Kind kind, struct error *err)
{
    *session = (struct session){.fd = -1};
    const char *authorization = api_header(request, "Authorization");
    Cube__Volume volume = CUBE__VOLUME__INIT;
    volume.id = (char *)api_param(request, "volumeID");
    volume.token = authorization ? (char *)text_after(authorization, "Bearer ") : NULL;
    if (!volume.token)
        return error_set(err, ERROR_UNAUTHENTICATED,
                         "send the volume's token as Authorization: Bearer");
    Cube__VolumeOperation operation = CUBE__VOLUME_OPERATION__INIT;
    operation.kind = kind;
    operation.volume_id = volume.id;
    auto_message Cube__VolumeLocation *location = NULL;
    if (!api_call(&cube__volumes__descriptor, "Locate", &volume, &location,
                  &(struct rpc_options){.timeout_ms = STALL_MS, .read_only = true}, err) ||
        !parse(request, &operation, err))
        return false;
    session->fd = cluster_stream_open(location->socket, "volumes", CONNECT_MS * time_scale(), err);
    if (session->fd < 0)
        return error_prefix(err, "reach the volume's node");
    return stream_write_message(session->fd, &operation, STALL_MS, err) &&
           read_result(session, err);
}

static json_t *entry_json(const Cube__VolumeEntry *entry)
{
    const char *slash = strrchr(entry->path, '/');
    const char *type = S_ISREG(entry->mode)   ? "file"
                       : S_ISDIR(entry->mode) ? "directory"
                       : S_ISLNK(entry->mode) ? "symlink"
                                              : "unknown";
    return json_pack("{so so ss sI si sI sI so so so so*}", "name",
                     json_text(slash && slash[1] ? slash + 1 : entry->path), "path",
                     json_text(entry->path), "type", type, "size", (json_int_t)entry->size, "mode",
                     (int)(entry->mode & MODE_MAX), "uid", (json_int_t)entry->uid, "gid",
                     (json_int_t)entry->gid, "atime", field_from_time(entry->accessed_at), "mtime",
                     field_from_time(entry->modified_at), "ctime",
                     field_from_time(entry->changed_at), "target",
                     *entry->target ? json_text(entry->target) : NULL);
}

static bool reply_entry(struct api_request *request, int status, const struct session *session)
{
    const Cube__VolumeResult *result = session->result;
    return api_reply(request, status, result->n_entries ? entry_json(result->entries[0]) : NULL);
}

static bool perform(struct api_request *request, Cube__VolumeOperation__Kind kind, int status,
                    struct error *err)
{
    auto_session struct session session;
    return session_open(&session, request, kind, err) && reply_entry(request, status, &session);
}

static bool describe(struct api_request *request, struct error *err)
{
    return perform(request, KIND(STAT), 200, err);
}

static bool update(struct api_request *request, struct error *err)
{
    return perform(request, KIND(UPDATE), 200, err);
}

static bool remove_path(struct api_request *request, struct error *err)
{
    return perform(request, KIND(REMOVE), 204, err);
}

static bool make_folder(struct api_request *request, struct error *err)
{
    return perform(request, KIND(MAKE_FOLDER), 201, err);
}

static bool list(struct api_request *request, struct error *err)
{
    auto_session struct session session;
    if (!session_open(&session, request, KIND(LIST), err))
        return false;
    json_t *rows = json_array();
    for (size_t i = 0; i < session.result->n_entries; i++)
        json_array_append_new(rows, entry_json(session.result->entries[i]));
    return api_reply(request, 200, rows);
}

static bool pass_on(const void *data, size_t size, void *exchange, struct error *err)
{
    return http_write(exchange, data, size, err);
}

static bool download(struct api_request *request, struct error *err)
{
    auto_session struct session session;
    if (!session_open(&session, request, KIND(READ), err))
        return false;
    api_reply_header(request, "Content-Type", "application/octet-stream");
    api_reply_header(request, "X-Content-Type-Options", "nosniff");
    http_begin(request->http, 200, session.result->entries[0]->size);
    return channel_receive(session.fd, pass_on, request->http, STALL_MS, err);
}

static bool upload(struct api_request *request, struct error *err)
{
    auto_session struct session session;
    if (!session_open(&session, request, KIND(WRITE), err))
        return false;
    auto_free void *block = xmalloc(CHANNEL_CHUNK_MAX);
    ssize_t size;
    /* A node that stops taking the file says why in its result. */
    while ((size = http_read(request->http, block, CHANNEL_CHUNK_MAX, err)) > 0 &&
           channel_send(session.fd, block, (size_t)size, STALL_MS, err))
        ;
    if (size < 0)
        return false;
    if (size == 0)
        channel_send_end(session.fd, NULL, STALL_MS, err);
    return read_result(&session, err) && reply_entry(request, 201, &session);
}

void volume_content_routes_add(void)
{
    static const struct api_route routes[] = {
        {"GET", "/volumecontent/{volumeID}/path", API_PUBLIC, API_NO_BODY, describe},
        {"PATCH", "/volumecontent/{volumeID}/path", API_PUBLIC, API_JSON, update},
        {"DELETE", "/volumecontent/{volumeID}/path", API_PUBLIC, API_NO_BODY, remove_path},
        {"GET", "/volumecontent/{volumeID}/dir", API_PUBLIC, API_LIST, list},
        {"POST", "/volumecontent/{volumeID}/dir", API_PUBLIC, API_NO_BODY, make_folder},
        {"GET", "/volumecontent/{volumeID}/file", API_PUBLIC, API_NO_BODY, download},
        {"PUT", "/volumecontent/{volumeID}/file", API_PUBLIC, API_STREAM, upload},
    };
    api_add_routes(routes, ARRAY_SIZE(routes));
}

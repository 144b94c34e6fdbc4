#include "scheduler/template/upload.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/random.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "scheduler/node/registry.h"
#include "scheduler/store/store.h"
#include "scheduler/team/team.h"
#include "scheduler/template/listing.h"

enum {
    TICKET_LIFE_MS = 60 * 60 * 1000,
    TICKETS_MAX = 4096, /* a team */
    TOKEN_SIZE = 49,
    HASH_MAX = 128,
};

struct ticket {
    char token[TOKEN_SIZE];
    char team[CATALOGUE_ID_SIZE], node[CATALOGUE_ID_SIZE], hash[HASH_MAX + 1];
    int64_t expires_at;
};

static struct table tickets;

/* The team's ticket for that archive, old or new; NULL if it has too many. */
static struct ticket *issue(const char *team, const char *hash, const char *node)
{
    int64_t now = clock_monotonic_ms();
    size_t held = 0;
    struct ticket *ticket, *found = NULL;
    table_foreach (ticket, &tickets) {
        if (ticket->expires_at < now) {
            free(table_remove(&tickets, ticket->token));
        } else if (text_equal(ticket->team, team)) {
            held++;
            if (text_equal(ticket->hash, hash) && text_equal(ticket->node, node))
                found = ticket;
        }
    }
    if (!found && held < TICKETS_MAX) {
        found = xnew(struct ticket);
        random_hex(found->token, sizeof found->token);
        text_copy(found->team, sizeof found->team, team);
        text_copy(found->node, sizeof found->node, node);
        text_copy(found->hash, sizeof found->hash, hash);
        table_put(&tickets, found->token, found);
    }
    if (found)
        found->expires_at = now + TICKET_LIFE_MS;
    return found;
}

static bool builder_of(const struct listing *listing, char *node, struct error *err)
{
    auto_rows struct store_rows rows = store_read(
        SQL("SELECT node FROM template_builds WHERE template = ? ORDER BY created_at DESC LIMIT 1",
            listing->id));
    if (store_next(&rows))
        return text_copy(node, CATALOGUE_ID_SIZE, store_text(&rows, 0));
    return store_done(&rows, err) &&
           error_set(err, ERROR_CONFLICT, "template '%s' has no build to upload for",
                     listing->name);
}

static bool handle_find(struct rpc_call *call, const void *message, void *context,
                        struct error *err)
{
    (void)context;
    const Cube__TemplateUploadQuery *request = message;
    if (!text_is_name(request->hash, HASH_MAX))
        return error_set(err, ERROR_INVALID, "'%.140s' is not a hash", request->hash);
    struct listing listing;
    char node[CATALOGUE_ID_SIZE];
    auto_message Cube__TemplateUploadTicket *found = NULL;
    if (!listing_find_own(request->team, request->name, &listing, err) ||
        !builder_of(&listing, node, err) ||
        !node_call(node, &cube__builder__descriptor, "FindUpload", request, &found,
                   &(struct rpc_options){.read_only = true}, err))
        return false;

    struct ticket *ticket = issue(request->team, request->hash, node);
    if (!ticket)
        return error_set(err, ERROR_QUOTA, "the team has asked for %d uploads within an hour",
                         TICKETS_MAX);
    Cube__TemplateUploadTicket reply = *found;
    reply.token = ticket->token;
    return rpc_reply(call, &reply);
}

static bool handle_upload(struct rpc_call *call, const void *message, void *context,
                          struct error *err)
{
    (void)call, (void)context;
    Cube__TemplateUploadChunk chunk = *(const Cube__TemplateUploadChunk *)message;
    struct ticket *found = table_get(&tickets, chunk.token);
    if (!found || found->expires_at < clock_monotonic_ms())
        return error_set(err, ERROR_FORBIDDEN, "this upload link is unknown or has expired");
    if (!chunk.abort && !team_check_enabled(found->team, err))
        return false;
    if (chunk.offset > 0)
        found->expires_at = MAX(found->expires_at, clock_monotonic_ms() + TICKET_LIFE_MS / 10);

    struct ticket ticket = *found;
    chunk.token = "";
    chunk.team = ticket.team;
    chunk.hash = ticket.hash;
    return node_call(ticket.node, &cube__builder__descriptor, "Upload", &chunk, NULL, NULL, err);
}

void upload_start(struct rpc_server *server)
{
    static const struct rpc_method methods[] = {
        {"FindUpload", handle_find},
        {"Upload", handle_upload},
    };
    rpc_server_add(server, &cube__templates__descriptor, methods, ARRAY_SIZE(methods), NULL);
}

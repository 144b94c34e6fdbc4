/* Archives that clients send for their builds. The client chooses the hash, which therefore means
 * something only within its team. They are kept in the cache. */
#pragma once

#include "common/rpc/server.h"

/* Serves Builder.FindUpload and Builder.Upload. */
void upload_serve(struct rpc_server *server);

/* Links the archive as `path`. Does not wait. */
bool upload_take(const char *team, const char *hash, const char *path, struct error *err);

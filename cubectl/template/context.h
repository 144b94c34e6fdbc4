/* Sends a build the local files that it needs, unless the cluster has them already. */
#pragma once

#include "common/base/json.h"
#include "common/tls/digest.h"
#include "cubectl/template/ignore.h"

/* Uploads, for each step of the stages that copies from the context, just the files that it could
 * match, and sets its "filesHash". */
bool context_upload(const char *template_id, const char *folder, const struct ignore_list *ignored,
                    json_t *stages, struct error *err);

/* Uploads an image: a tar file, or the folder of an OCI layout. */
bool context_upload_image(const char *template_id, const char *path, char hash[DIGEST_TEXT_SIZE],
                          struct error *err);

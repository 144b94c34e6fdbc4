/* seccomp.json as a program for the kernel. libseccomp takes longer to compile it than a container
 * takes to start, so that is done once. */
#pragma once

#include <linux/filter.h>

#include "common/base/message.h"
#include "proto/box.pb-c.h"

#define FILTER_SIZE_MAX (BPF_MAXINSNS * sizeof(struct sock_filter))

/* The caller frees code->data. */
bool filter_compile(ProtobufCBinaryData *code, struct error *err);
/* For a program that starts one container: the same, kept in the home. The caller frees it. Waits.
 */
Cube__StoredFilter *filter_load(struct error *err);

/* Answers to users' questions. Each waits, and gives a message on the heap or NULL. */
#pragma once

#include "common/base/error.h"
#include "proto/network.pb-c.h"

enum {
    REPORT_RECORDS_MAX = 10000
};

/* The stored records and the flows that are still open. A
 * sandbox that is unknown here has an empty log. */
Cube__NetworkLog *report_log(const Cube__NetworkLogRequest *request, struct error *err);
/* What would become of a TLS connection to the host and port. */
Cube__NetworkExplanation *report_explain(const Cube__NetworkExplainRequest *request,
                                         struct error *err);

/* Turns a fresh or restored guest into one particular sandbox. */
#pragma once

#include "common/base/error.h"
#include "proto/agent.pb-c.h"

/* For servers that were started before the claim, as a template's are: a JSON object with the
 * `environment` of commands, and the `version` of the format. Only root can read it. */
#define CLAIM_FOLDER "/dev/cubicle"
#define CLAIM_FILE CLAIM_FOLDER "/claim.json"

/* Waits. */
bool claim_apply(const Cube__AgentClaim *claim, struct error *err);

/* Who this sandbox is, as its latest claim says. Only for the loop's thread, and what these return
 * lasts until the caller next waits. */
#pragma once

#include "common/base/json.h"
#include "guest/agent/process/environment.h"
#include "guest/agent/system/account.h"
#include "proto/agent.pb-c.h"

/* Takes the claim's id, token, defaults and environment. On failure nothing has changed. */
bool identity_update(const Cube__AgentClaim *claim, struct error *err);
/* Sets a variable for commands, unless a claim has. */
void identity_suggest(const char *name, const char *value);

/* "" until there is one. */
const char *identity_token(void);
/* Where commands start: "" for the user's home. */
const char *identity_directory(void);
const struct environment *identity_environment(void);
json_t *identity_environment_json(void);

/* The account of `user`, or of the default user if that is NULL or empty. */
bool identity_account(const char *user, struct account *account, struct error *err);

/* Takes events to webhooks, at least once each. A webhook's row holds its place in the journal, so
 * storing an event costs the same however many want it. An attempt that fails is tried again on
 * its own, and holds no later event back. */
#pragma once

#include "common/base/error.h"

/* Takes up what was left at the last stop. After the webhooks' tables are made. */
bool courier_start(struct error *err);

/* Says that a webhook has been added, changed or removed. Does not wait. */
void courier_refresh(const char *team, const char *webhook);

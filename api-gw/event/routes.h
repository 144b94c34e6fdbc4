/* Lifecycle events and webhooks, at E2B's paths. */
#pragma once

void event_routes_add(void);
void webhook_routes_add(void);

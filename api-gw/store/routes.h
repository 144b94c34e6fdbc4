/* The operator's routes for the shared store, and for taking nodes out of service. */
#pragma once

void store_routes_add(void);
void drain_routes_add(void);

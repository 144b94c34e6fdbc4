/* The cluster's machines, for operators. */
#pragma once

void node_routes_add(void);

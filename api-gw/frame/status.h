/* Routes about the service itself: health, readiness, its nodes and its OpenAPI file. */
#pragma once

void status_routes_add(void);

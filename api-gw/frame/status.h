/* Routes about the service itself: health, readiness and its OpenAPI file. */
#pragma once

void status_routes_add(void);

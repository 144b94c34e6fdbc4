#pragma once

/* /volumes, and /volumecontent with it. */
void volume_routes_add(void);

#pragma once

/* Teams and their quotas. */
void team_routes_add(void);
/* API keys. */
void key_routes_add(void);

#pragma once

/* Create, get, connect, pause, time-outs and kill. */
void sandbox_routes_add(void);
/* Lists, with their filters. */
void sandbox_list_routes_add(void);
/* Metrics and logs. */
void sandbox_watch_routes_add(void);

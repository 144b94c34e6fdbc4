#pragma once

/* The scheduler's rpc_guard: which daemons may call a method. */
unsigned access_roles(const char *method);

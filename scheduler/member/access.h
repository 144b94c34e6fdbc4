#pragma once

/* The scheduler's rpc_guard: which daemons of other machines may call a method. */
unsigned access_roles(const char *method);

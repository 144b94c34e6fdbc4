/* The door of the nodelet's metrics port. It speaks HTTP and checks the token, and the nodelet
 * gives it the text. It is not the node's door, so that a flaw here does not reach the key. */
#pragma once

#include "common/base/error.h"

#define METRICS_DOOR "metrics-door"

/* In place of metrics_start. Waits. */
bool metrics_door_open(struct error *err);
void metrics_door_close(void);

_Noreturn void metrics_door_main(void);

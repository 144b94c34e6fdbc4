/* What a node tells the scheduler so that it can place sandboxes. */
#pragma once

#include "proto/node.pb-c.h"

/* Fills in what the node offers for as long as it runs. Call it once. */
void offer_describe(Cube__NodeInfo *info);
/* Adds what it has now to a report that is on the heap. */
void offer_take_stock(Cube__NodeReport *report);

/* An audit record in JSON, as the API gives it and as the switch stores it. */
#pragma once

#include <stdbool.h>

#include "common/base/json.h"
#include "proto/network.pb-c.h"

json_t *network_record_to_json(const Cube__NetworkRecord *record);
/* The record borrows its strings from `object`. False if that is not a record. */
bool network_record_from_json(const json_t *object, Cube__NetworkRecord *record);

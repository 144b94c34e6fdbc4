/* The section [build] of the configuration. docs/templates.md describes the keys. */
#pragma once

#include "common/config/config.h"

extern struct build_settings {
    int64_t parallel, step_timeout;
    int64_t cache_size, layer_size;
    struct config_list registries, insecure_registries;
    const char *registry_ca;
    bool make_builtins;
} build_settings;

bool build_settings_load(struct error *err);
/* Scaled by time_scale(). */
int64_t build_step_timeout_ms(void);

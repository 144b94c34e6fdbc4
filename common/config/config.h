/* Settings come from an optional INI file, $CUBE_HOME/cubicle.conf, and CUBE_SECTION_KEY in the
 * environment overrides it. Each module reads its own section into a struct, from a table. */
#pragma once

#include "common/base/error.h"

enum config_type {
    CONFIG_TEXT, /* const char *, never NULL, valid for the life of the process */
    CONFIG_INT,  /* int64_t from `min` to `max` */
    CONFIG_BOOL, /* bool: true or false, yes or no, on or off, 1 or 0 */
    CONFIG_SIZE, /* int64_t bytes from `min` to `max`; takes K, M, G and T, with or without iB */
    CONFIG_LIST, /* struct config_list, split at commas */
};

struct config_list {
    const char **items;
    size_t count;
};

struct config_key {
    const char *name;
    enum config_type type;
    size_t offset;        /* of the field in the module's struct */
    const char *fallback; /* the default, as it would be typed */
    int64_t min, max;
    /* Optional: refuses a value, or an item of a list. Its place is added to the message. */
    bool (*check)(const char *value, struct error *err);
};

/* Reads the file, in place of any read before. A missing file is an empty one. */
bool config_load(const char *path, struct error *err);

/* Fills `settings`. An unknown key in the section, or a bad value, is an error that names the file,
 * line and key. */
bool config_read(const char *section, const struct config_key *keys, size_t key_count,
                 void *settings, struct error *err);

/* One setting of another program as it was typed, unchecked, or NULL. */
const char *config_peek(const char *section, const char *key);
/* The name of the variable that overrides a setting, on the heap. */
char *config_variable(const char *section, const char *key);

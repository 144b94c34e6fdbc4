#include "scheduler/shared/objects.h"

#include "common/config/config.h"
#include "scheduler/shared/s3.h"

#define AT(field) offsetof(struct objects_settings, field)

enum {
    KEEP_SECONDS_MAX = 366 * 24 * 60 * 60
};

static struct objects_settings settings;
static char *location;

static bool check_folder(const char *path, struct error *err)
{
    return *path == '/' || error_set(err, ERROR_INVALID, "\"%s\" is not an absolute path", path);
}

static const struct config_key keys[] = {
    {"folder", CONFIG_TEXT, AT(folder), "", .check = check_folder},
    {"endpoint", CONFIG_TEXT, AT(endpoint), "", .check = s3_check_endpoint},
    {"bucket", CONFIG_TEXT, AT(bucket), "", .check = s3_check_name},
    {"prefix", CONFIG_TEXT, AT(prefix), "", .check = s3_check_prefix},
    {"region", CONFIG_TEXT, AT(region), "us-east-1", .check = s3_check_name},
    {"access_key", CONFIG_TEXT, AT(access_key), "", .check = NULL},
    {"secret_key_file", CONFIG_TEXT, AT(secret_key_file), "", .check = s3_check_secret_file},
    {"ca_file", CONFIG_TEXT, AT(ca_file), "", .check = s3_check_ca_file},
    {"path_style", CONFIG_BOOL, AT(path_style), "true", .check = NULL},
    {"keep_seconds", CONFIG_INT, AT(keep_seconds), "3600", 0, KEEP_SECONDS_MAX, NULL},
    {"node_cache", CONFIG_SIZE, AT(node_cache), "50G", 0, INT64_MAX, NULL},
};

bool objects_configure(struct error *err)
{
    if (!config_read("store", keys, ARRAY_SIZE(keys), &settings, err))
        return false;
    if (*settings.folder && objects() != &object_store_folder)
        return error_set(err, ERROR_INVALID, "[store] has both a folder and an S3 server");
    free(location);
    location = objects()->open(&settings, err);
    return location != NULL;
}

const struct objects_settings *objects_settings(void)
{
    return &settings;
}

const struct object_store *objects(void)
{
    return *settings.endpoint || *settings.bucket ? &object_store_s3 : &object_store_folder;
}

const char *objects_location(void)
{
    return location;
}

bool objects_are_default(void)
{
    return objects() == &object_store_folder && !*settings.folder;
}

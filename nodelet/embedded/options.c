#include "nodelet/embedded/options.h"

#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/message.h"
#include "common/base/text.h"
#include "common/net/domain.h"
#include "common/net/placeholder.h"
#include "common/net/range.h"
#include "common/template/path.h"

struct option {
    const char *name;
    /* `value` is a copy, for it to cut up. */
    bool (*parse)(struct options *options, const struct option *option, char *value,
                  struct error *err);
    size_t offset;
    int64_t min, max;
};

static void *field_of(struct options *options, const struct option *option)
{
    return (char *)options + option->offset;
}

static bool parse_text(struct options *options, const struct option *option, char *value,
                       struct error *err)
{
    char **field = field_of(options, option);
    free(*field);
    *field = xstrdup(value);
    return *value || error_set(err, ERROR_INVALID, "it is empty");
}

static bool parse_number(struct options *options, const struct option *option, char *value,
                         struct error *err)
{
    return text_to_int(value, option->min, option->max, field_of(options, option)) ||
           error_set(err, ERROR_INVALID, "\"%.100s\" is not a number from %lld to %lld", value,
                     (long long)option->min, (long long)option->max);
}

static bool parse_flag(struct options *options, const struct option *option, char *value,
                       struct error *err)
{
    *(bool *)field_of(options, option) = true;
    return !*value || error_set(err, ERROR_INVALID, "it takes no value");
}

static bool parse_mount(struct options *options, const struct option *option, char *value,
                        struct error *err)
{
    (void)option;
    const char *host = strsep(&value, ":"), *guest = strsep(&value, ":");
    bool writable = value && text_equal(value, "rw");
    if (!guest || *guest != '/' || (value && !writable && !text_equal(value, "ro")))
        return error_set(err, ERROR_INVALID, "it is not FOLDER:/PATH or FOLDER:/PATH:rw");
    auto_free char *real = realpath(host, NULL);
    auto_free char *clean = path_join("/", guest);
    struct stat status;
    if (!real || stat(real, &status) < 0)
        return error_set(err, ERROR_INVALID, "%.300s: %s", host, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return error_set(err, ERROR_INVALID, "%.300s is not a folder", host);
    if (text_equal(clean, "/") || path_within(clean, "/proc") || path_within(clean, "/sys") ||
        path_within(clean, "/dev"))
        return error_set(err, ERROR_INVALID, "nothing can be mounted on %.300s", clean);
    if (options->mount_count == OPTIONS_MOUNTS_MAX)
        return error_set(err, ERROR_INVALID, "there can be at most %d", OPTIONS_MOUNTS_MAX);
    for (size_t i = 0; i < options->mount_count; i++)
        if (path_within(options->mounts[i]->guest_path, clean))
            return error_set(err, ERROR_INVALID, "%.300s would hide the earlier mount on %.300s",
                             clean, options->mounts[i]->guest_path);
    Cube__NodeMount mount = CUBE__NODE_MOUNT__INIT;
    mount.host_path = real;
    mount.guest_path = clean;
    mount.read_only = !writable;
    array_append(options->mounts, options->mount_count, message_copy(&mount));
    return true;
}

static bool parse_port(struct options *options, const struct option *option, char *value,
                       struct error *err)
{
    (void)option;
    uint32_t address = INADDR_LOOPBACK;
    bool has_address = strchr(value, ':') != strrchr(value, ':');
    int64_t outer, inner;
    if ((has_address && !address_parse(strsep(&value, ":"), &address)) ||
        !text_to_int(strsep(&value, ":"), 1, UINT16_MAX, &outer) ||
        (value && !text_to_int(value, 1, UINT16_MAX, &inner)))
        return error_set(err, ERROR_INVALID, "it is not PORT or [ADDRESS:]HOST-PORT:PORT");
    if (options->port_count == OPTIONS_PORTS_MAX)
        return error_set(err, ERROR_INVALID, "there can be at most %d", OPTIONS_PORTS_MAX);
    struct published_port port = {address_socket(address, (uint16_t)outer),
                                  (uint16_t)(value ? inner : outer)};
    array_append(options->ports, options->port_count, port);
    return true;
}

static Cube__Pair *pair_of(const char *key, const char *value)
{
    Cube__Pair pair = CUBE__PAIR__INIT;
    pair.key = (char *)key;
    pair.value = (char *)value;
    return message_copy(&pair);
}

/* A value that was left out is that of our own variable. */
static const char *value_or_own(const char *value, const char *name, struct error *err)
{
    if (!*name)
        error_format(err, ERROR_INVALID, "the variable has no name");
    else if (!value && !(value = getenv(name)))
        error_format(err, ERROR_INVALID, "%.200s is not set", name);
    return *name ? value : NULL;
}

static bool parse_variable(struct options *options, const struct option *option, char *value,
                           struct error *err)
{
    (void)option;
    const char *name = strsep(&value, "="), *content = value_or_own(value, name, err);
    if (content)
        array_append(options->environment, options->environment_count, pair_of(name, content));
    return content != NULL;
}

static bool parse_allowed(struct options *options, const struct option *option, char *value,
                          struct error *err)
{
    (void)option;
    char pattern[DOMAIN_SIZE];
    for (const char *item; (item = strsep(&value, ","));) {
        if (!domain_parse_pattern(item, pattern) && !range_parse(item, &(struct range){0}))
            return error_set(err, ERROR_INVALID,
                             "\"%.300s\" is not a domain, an IPv4 address or a range", item);
        array_append(options->allowed, options->allowed_count, xstrdup(item));
    }
    return true;
}

/* No error repeats the value. */
static bool parse_secret(struct options *options, const struct option *option, char *value,
                         struct error *err)
{
    (void)option;
    char *hosts = strsep(&value, "="), name[SECRET_NAME_SIZE], pattern[DOMAIN_SIZE];
    const char *variable = strsep(&hosts, "@");
    if (!hosts || !secret_name_parse(variable, name))
        return error_set(err, ERROR_INVALID, "it is not NAME@DOMAIN[,DOMAIN...]");
    const char *content = value_or_own(value, variable, err);
    if (!content)
        return false;
    if (strlen(content) > SECRET_VALUE_MAX || strpbrk(content, "\r\n"))
        return error_set(err, ERROR_INVALID, "%s has a line break, or over %d bytes", variable,
                         SECRET_VALUE_MAX);
    if (options->secret_count == OPTIONS_SECRETS_MAX)
        return error_set(err, ERROR_INVALID, "there can be at most %d", OPTIONS_SECRETS_MAX);
    for (size_t i = 0; i < options->secret_count; i++)
        if (text_equal(options->secrets[i]->key, name))
            return error_set(err, ERROR_INVALID, "%s is given twice", variable);

    size_t first = options->allowed_count;
    for (const char *host; (host = strsep(&hosts, ","));) {
        if (!domain_parse_pattern(host, pattern))
            return error_set(err, ERROR_INVALID, "\"%.300s\" is not a domain", host);
        array_append(options->allowed, options->allowed_count, xstrdup(pattern));
    }
    Cube__NetworkPlaceholder placeholder = CUBE__NETWORK_PLACEHOLDER__INIT;
    placeholder.secret = name;
    placeholder.domains = options->allowed + first;
    placeholder.n_domains = options->allowed_count - first;
    size_t count = options->secret_count;
    array_append(options->placeholders, count, message_copy(&placeholder));
    array_append(options->secrets, options->secret_count, pair_of(name, content));
    auto_free char *reference = xasprintf(PLACEHOLDER_PREFIX "%s}", name);
    array_append(options->environment, options->environment_count, pair_of(variable, reference));
    return true;
}

#define FIELD(name) .offset = offsetof(struct options, name)

static const struct option table[] = {
    {"template", parse_text, FIELD(template_name)},
    {"image", parse_text, FIELD(image)},
    {"pull", parse_flag, FIELD(pull)},
    {"box", parse_text, FIELD(box)},
    {"backend", parse_text, FIELD(backend)},
    {"user", parse_text, FIELD(user)},
    {"workdir", parse_text, FIELD(workdir)},
    {"env", .parse = parse_variable},
    {"mount", .parse = parse_mount},
    {"cpus", parse_number, FIELD(cpus), 1, 1024},
    {"memory", parse_number, FIELD(memory_mb), 16, 1 << 20},
    {"disk", parse_number, FIELD(disk_mb), 16, 1 << 20},
    {"processes", parse_number, FIELD(processes), 16, 1 << 22},
    {"timeout", parse_number, FIELD(timeout_s), 1, INT32_MAX},
    {"publish", .parse = parse_port},
    {"allow", .parse = parse_allowed},
    {"internet", parse_flag, FIELD(internet)},
    {"secret", .parse = parse_secret},
};

bool options_check_box_name(const char *name, struct error *err)
{
    return text_is_name(name, BOX_NAME_MAX) ||
           error_set(err, ERROR_INVALID,
                     "\"%.100s\" cannot name a box: use 1 to %d letters, digits, '-', '_' and '.', "
                     "and start with neither '.' nor '-'",
                     name, BOX_NAME_MAX);
}

static bool check_together(struct options *options, struct error *err)
{
    if (options->backend && text_equal(options->backend, "auto"))
        free(take_pointer(&options->backend));
    if (options->backend && !text_equal(options->backend, "microvm") &&
        !text_equal(options->backend, "container"))
        return error_set(err, ERROR_INVALID, "--backend: it must be auto, microvm or container");
    if (options->template_name && options->image)
        return error_set(err, ERROR_INVALID, "give --template or --image, not both");
    if (options->pull && !options->image)
        return error_set(err, ERROR_INVALID, "--pull needs --image");
    if (options->workdir && *options->workdir != '/')
        return error_set(err, ERROR_INVALID, "--workdir: it is not an absolute path");
    return !options->box || options_check_box_name(options->box, err);
}

static bool parse_one(struct options *options, const char *text, struct error *err)
{
    auto_free char *name = xstrdup(text);
    char *value = name + strcspn(name, "=");
    if (*value)
        *value++ = '\0';
    for (size_t i = 0; i < ARRAY_SIZE(table); i++)
        if (text_equal(table[i].name, name))
            return table[i].parse(options, &table[i], value, err) ||
                   error_prefix(err, "--%s", table[i].name);
    return error_set(err, ERROR_INVALID, "there is no option \"%.100s\"", name);
}

bool options_parse(struct options *options, char *const *texts, size_t count, struct error *err)
{
    if (count > OPTIONS_MAX)
        return error_set(err, ERROR_INVALID, "there can be at most %d options", OPTIONS_MAX);
    for (size_t i = 0; i < count; i++)
        if (!parse_one(options, texts[i], err))
            return false;
    return check_together(options, err);
}

static void free_all(void *array, size_t count, void (*release)(void *))
{
    for (size_t i = 0; i < count; i++)
        release(((void **)array)[i]);
    free(array);
}

void options_clear(struct options *options)
{
    for (size_t i = 0; i < ARRAY_SIZE(table); i++)
        if (table[i].parse == parse_text)
            free(*(char **)field_of(options, &table[i]));
    free_all(options->mounts, options->mount_count, message_free);
    free_all(options->environment, options->environment_count, message_free);
    free_all(options->secrets, options->secret_count, message_free);
    free_all(options->placeholders, options->secret_count, message_free);
    free_all(options->allowed, options->allowed_count, free);
    free(options->ports);
    *options = (struct options){0};
}

#include "common/config/config.h"

#include <ctype.h>
#include <ini.h>
#include <inttypes.h>
#include <strings.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"

#define FILE_MAX (1 * MIB)

enum {
    LINE_LENGTH_MAX = 8192
};

struct entry {
    char *section, *key, *value;
    int line;
};

static struct {
    char *path;
    struct entry *entries;
    size_t count;
} file;

/* Settings point into these for the life of the process. */
static void **kept;
static size_t kept_count;

static void *keep(void *memory)
{
    array_append(kept, kept_count, memory);
    return memory;
}

struct reader {
    const char *rest;
    int line, long_line;
};

static char *read_line(char *line, int size, void *argument)
{
    struct reader *reader = argument;
    if (!*reader->rest)
        return NULL;
    size_t length = strcspn(reader->rest, "\r\n");
    reader->line++;
    if (!text_format(line, (size_t)size, "%.*s", (int)length, reader->rest))
        reader->long_line = reader->line;
    /* Text copied from a web page has no-break spaces. */
    for (char *space; (space = strstr(line, "\xC2\xA0"));) {
        *space = ' ';
        memmove(space + 1, space + 2, strlen(space + 2) + 1);
    }
    reader->rest += length;
    reader->rest += *reader->rest == '\r';
    reader->rest += *reader->rest == '\n';
    return line;
}

static char *copy_name(const char *name)
{
    auto_free char *copy = xstrdup(name);
    for (char *letter = copy; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return xstrdup(text_trim(copy));
}

static int add_entry(void *argument, const char *section, const char *key, const char *value)
{
    const struct reader *reader = argument;
    size_t length = strlen(value);
    bool quoted = length >= 2 && value[0] == '"' && value[length - 1] == '"';
    struct entry entry = {copy_name(section), copy_name(key),
                          quoted ? xstrndup(value + 1, length - 2) : xstrdup(value), reader->line};
    array_append(file.entries, file.count, entry);
    return 1;
}

static const struct entry *find_entry(const char *section, const char *key)
{
    for (size_t i = 0; i < file.count; i++)
        if (text_equal(file.entries[i].section, section) && text_equal(file.entries[i].key, key))
            return &file.entries[i];
    return NULL;
}

/* No one program reads them all, so none could otherwise tell a misspelt one from another's. */
static bool is_section(const char *name)
{
    static const char *const sections[] = {
        "api",          //
        "build",        //
        "cluster",      //
        "history",      //
        "dashboard",    //
        "host_folders", //
        "metrics",      //
        "mcp",          //
        "network",      //
        "node",         //
        "proxy",        //
        "queue",        //
        "store",        //
        "templates",    //
        "volumes",      //
    };
    for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
        if (text_equal(name, sections[i]))
            return true;
    return false;
}

static bool check_entry(const struct entry *entry, struct error *err)
{
    const struct entry *first = find_entry(entry->section, entry->key);
    if (!*entry->section)
        return error_set(err, ERROR_INVALID, "%s is not under a [section]", entry->key);
    if (!is_section(entry->section))
        return error_set(err, ERROR_INVALID, "there is no section [%s]", entry->section);
    if (first && first != entry)
        return error_set(err, ERROR_INVALID, "%s is already set on line %d", entry->key,
                         first->line);
    return true;
}

static void forget_file(void)
{
    for (size_t i = 0; i < file.count; i++) {
        free(file.entries[i].section);
        free(file.entries[i].key);
        free(file.entries[i].value);
    }
    file.count = 0;
    free(file.path);
}

bool config_load(const char *path, struct error *err)
{
    forget_file();
    file.path = xstrdup(path);
    if (access(path, F_OK) < 0 && errno == ENOENT)
        return true;
    size_t size;
    auto_free char *text = file_read(path, FILE_MAX, &size, err);
    if (!text)
        return false;
    if (strlen(text) != size)
        return error_set(err, ERROR_INVALID, "%s has NUL bytes; save it as UTF-8", path);

    /* Indentation must not join a line to the one above. */
    ini_allow_multiline = false;
    ini_max_line = LINE_LENGTH_MAX;
    ini_inline_comment_prefixes = ";#";
    struct reader reader = {.rest = text};
    int bad_line = ini_parse_stream(read_line, &reader, add_entry, &reader);
    if (reader.long_line)
        return error_set(err, ERROR_INVALID, "%s:%d: the line is over %d bytes", path,
                         reader.long_line, LINE_LENGTH_MAX);
    if (bad_line)
        return error_set(err, ERROR_INVALID, "%s:%d: expected [section] or key = value", path,
                         bad_line);
    for (size_t i = 0; i < file.count; i++)
        if (!check_entry(&file.entries[i], err))
            return error_prefix(err, "%s:%d", path, file.entries[i].line);
    return true;
}

static bool parse_bool(const char *text, bool *value, struct error *err)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *value = i % 2;
            return true;
        }
    }
    return error_set(err, ERROR_INVALID, "\"%s\" is not true or false", text);
}

static bool parse_size(const char *text, int64_t min, int64_t max, int64_t *value)
{
    static const char units[] = "KMGT";
    size_t digits = strspn(text, "0123456789");
    auto_free char *number = xstrndup(text, digits);
    const char *suffix = text + digits + strspn(text + digits, " ");
    const char *unit = *suffix ? strchr(units, toupper((unsigned char)*suffix)) : NULL;
    if (*suffix && (!unit || (suffix[1] && strcasecmp(suffix + 1, "iB") != 0)))
        return false;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    if (!text_to_int(number, 0, INT64_MAX >> shift, value))
        return false;
    *value <<= shift;
    return *value >= min && *value <= max;
}

static bool parse_list(const struct config_key *key, const char *text, struct config_list *list,
                       struct error *err)
{
    *list = (struct config_list){.items = keep(xcalloc(strlen(text) / 2 + 1, sizeof(char *)))};
    for (char *rest = keep(xstrdup(text)), *item; (item = strsep(&rest, ","));) {
        item = text_trim(item);
        if (*item && key->check && !key->check(item, err))
            return false;
        if (*item)
            list->items[list->count++] = item;
    }
    return true;
}

static bool parse_value(const struct config_key *key, const char *text, void *field,
                        struct error *err)
{
    if (key->type != CONFIG_LIST && key->check && !key->check(text, err))
        return false;
    switch (key->type) {
    case CONFIG_TEXT:
        *(const char **)field = keep(xstrdup(text));
        return true;
    case CONFIG_BOOL:
        return parse_bool(text, field, err);
    case CONFIG_LIST:
        return parse_list(key, text, field, err);
    case CONFIG_INT:
        return text_to_int(text, key->min, key->max, field) ||
               error_set(err, ERROR_INVALID, "\"%s\" is not a number from %" PRId64 " to %" PRId64,
                         text, key->min, key->max);
    case CONFIG_SIZE:
        return parse_size(text, key->min, key->max, field) ||
               error_set(err, ERROR_INVALID,
                         "\"%s\" is not a size, such as 512M, from %" PRId64 " to %" PRId64
                         " bytes",
                         text, key->min, key->max);
    }
    return false;
}

char *config_variable(const char *section, const char *key)
{
    char *variable = xasprintf("CUBE_%s_%s", section, key);
    for (char *letter = variable; *letter; letter++)
        *letter = (char)(isalnum((unsigned char)*letter) ? toupper((unsigned char)*letter) : '_');
    return variable;
}

const char *config_peek(const char *section, const char *key)
{
    auto_free char *variable = config_variable(section, key);
    const char *override = getenv(variable);
    const struct entry *entry = find_entry(section, key);
    return override ? override : entry ? entry->value : NULL;
}

static bool read_key(const char *section, const struct config_key *key, void *field,
                     struct error *err)
{
    auto_free char *variable = config_variable(section, key->name);
    const char *override = getenv(variable);
    const struct entry *entry = find_entry(section, key->name);
    if (override)
        return parse_value(key, override, field, err) || error_prefix(err, "%s", variable);
    if (entry)
        return parse_value(key, entry->value, field, err) ||
               error_prefix(err, "%s:%d: %s", file.path, entry->line, key->name);
    /* A default may mean "not set", which a check need not accept. */
    struct config_key unchecked = *key;
    unchecked.check = NULL;
    return parse_value(&unchecked, key->fallback ? key->fallback : "", field, err) ||
           error_prefix(err, "the default of [%s] %s", section, key->name);
}

bool config_read(const char *section, const struct config_key *keys, size_t key_count,
                 void *settings, struct error *err)
{
    for (size_t i = 0; i < file.count; i++) {
        const struct entry *entry = &file.entries[i];
        bool known = !text_equal(entry->section, section);
        for (size_t k = 0; k < key_count && !known; k++)
            known = text_equal(entry->key, keys[k].name);
        if (!known)
            return error_set(err, ERROR_INVALID, "%s:%d: [%s] has no key %s", file.path,
                             entry->line, section, entry->key);
    }
    for (size_t k = 0; k < key_count; k++)
        if (!read_key(section, &keys[k], (char *)settings + keys[k].offset, err))
            return false;
    return true;
}

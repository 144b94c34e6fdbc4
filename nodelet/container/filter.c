#include "nodelet/container/filter.h"

#include <seccomp.h>
#include <sys/mman.h>
#include <xxhash.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "common/config/paths.h"
#include "nodelet/container/spec.h"
#include "nodelet/machine/stored.h"

#define FILE_NAME "seccomp"

enum {
    BINARY_TREE = 2
};

static bool not_understood(const char *what, struct error *err)
{
    return error_set(err, ERROR_INTERNAL, "the system call filter has the unknown '%s'", what);
}

static uint64_t number_of(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

static bool read_action(const json_t *object, const char *key, const char *errno_key,
                        uint32_t *action, struct error *err)
{
    const char *name = json_get_text(object, key);
    bool allow = text_equal(name, "SCMP_ACT_ALLOW");
    *action = allow ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(number_of(object, errno_key));
    return allow || text_equal(name, "SCMP_ACT_ERRNO") || not_understood(name, err);
}

static bool add_rule(scmp_filter_ctx context, const json_t *rule, struct error *err)
{
    struct scmp_arg_cmp tests[6];
    size_t count = 0, i;
    json_t *item;
    json_array_foreach (json_object_get(rule, "args"), i, item) {
        const char *comparison = json_get_text(item, "op");
        bool masked = text_equal(comparison, "SCMP_CMP_MASKED_EQ");
        if (count == ARRAY_SIZE(tests) || (!masked && !text_equal(comparison, "SCMP_CMP_EQ")))
            return not_understood(comparison, err);
        tests[count++] = (struct scmp_arg_cmp){
            (unsigned)number_of(item, "index"), masked ? SCMP_CMP_MASKED_EQ : SCMP_CMP_EQ,
            number_of(item, "value"), number_of(item, "valueTwo")};
    }
    uint32_t action;
    if (!read_action(rule, "action", "errnoRet", &action, err))
        return false;
    /* A call that this libseccomp does not know stays forbidden, as it does under crun. */
    json_array_foreach (json_object_get(rule, "names"), i, item) {
        int call = seccomp_syscall_resolve_name(json_string_value(item));
        if (call >= 0 && seccomp_rule_add_array(context, action, call, (unsigned)count, tests) < 0)
            return not_understood(json_string_value(item), err);
    }
    return true;
}

static void release_context(scmp_filter_ctx *context)
{
    seccomp_release(*context);
}

static bool compile(const json_t *profile, ProtobufCBinaryData *code, struct error *err)
{
    uint32_t fallback;
    if (!read_action(profile, "defaultAction", "defaultErrnoRet", &fallback, err))
        return false;
    auto_cleanup(release_context) scmp_filter_ctx context = seccomp_init(fallback);
    seccomp_attr_set(context, SCMP_FLTATR_CTL_OPTIMIZE, BINARY_TREE);
    size_t i;
    json_t *rule;
    json_array_foreach (json_object_get(profile, "syscalls"), i, rule)
        if (!add_rule(context, rule, err))
            return false;
    auto_close int fd = memfd_create(FILE_NAME, MFD_CLOEXEC);
    ssize_t size =
        fd < 0 || seccomp_export_bpf(context, fd) < 0 ? -1 : pread(fd, code->data, code->len, 0);
    code->len = (size_t)MAX(size, 0);
    return size > 0 || error_from_errno(err, "compile the system call filter");
}

bool filter_compile(ProtobufCBinaryData *code, struct error *err)
{
    size_t size;
    const char *text = spec_seccomp_text(&size);
    auto_json json_t *profile = json_loadb(text, size, JSON_DISABLE_EOF_CHECK, NULL);
    auto_free uint8_t *room = xmalloc(FILTER_SIZE_MAX);
    *code = (ProtobufCBinaryData){FILTER_SIZE_MAX, room};
    code->data = compile(profile, code, err) ? xmemdup(room, code->len) : NULL;
    return code->data != NULL;
}

Cube__StoredFilter *filter_load(struct error *err)
{
    size_t size;
    const char *text = spec_seccomp_text(&size);
    const struct scmp_version *version = seccomp_version();
    uint64_t source = XXH64(text, size, XXH64(version, sizeof(*version), 0));
    auto_message Cube__StoredFilter *stored =
        stored_load(paths_home(), FILE_NAME, &cube__stored_filter__descriptor, NULL);
    if (stored && stored->source == source)
        return take_pointer(&stored);

    Cube__StoredFilter filter = CUBE__STORED_FILTER__INIT;
    filter.source = source;
    if (!filter_compile(&filter.code, err))
        return NULL;
    auto_free __attribute__((unused)) uint8_t *code = filter.code.data;
    return stored_save(paths_home(), FILE_NAME, &filter, STORED_VOLATILE, err)
               ? message_copy(&filter)
               : NULL;
}

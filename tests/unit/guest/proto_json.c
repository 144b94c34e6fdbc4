#include "guest/agent/connect/proto_json.h"

#include <criterion/criterion.h>

#include "common/base/alloc.h"
#include "common/base/json.h"
#include "proto/envd_filesystem.pb-c.h"
#include "proto/envd_process.pb-c.h"

#define START                                                                                      \
    "{\"process\":{\"cmd\":\"a\\u0022\xc3\xa9\",\"args\":[\"\",\"b\"],\"envs\":{\"K\":\"\"}},"     \
    "\"pty\":{\"size\":{\"cols\":4294967295}},\"stdin\":false}"

static char *as_json(const void *message)
{
    struct evbuffer *out = evbuffer_new();
    proto_json_write(out, message);
    char *text = xstrndup((char *)evbuffer_pullup(out, -1), evbuffer_get_length(out));
    evbuffer_free(out);
    return text;
}

Test(proto_json, reads_every_spelling_and_writes_the_canonical_one)
{
    static const struct {
        const ProtobufCMessageDescriptor *type;
        const char *in, *out;
    } cases[] = {
        {&envd__start_request__descriptor, START, START},
        {&envd__start_request__descriptor, "{\"tag\":\"\",\"pty\":null,\"new\":1}", "{}"},
        {&envd__ended__descriptor, "{\"exit_code\":\"-1\"}", "{\"exitCode\":-1}"},
        {&envd__input__descriptor, "{\"pty\":\"_-8\"}", "{\"pty\":\"/+8=\"}"},
        {&envd__input__descriptor, "{\"stdin\":\"\"}", "{\"stdin\":\"\"}"},
        {&envd__signal_request__descriptor, "{\"signal\":9}", "{\"signal\":\"SIGNAL_SIGKILL\"}"},
        {&envd__entry__descriptor, "{\"size\":5000000000}", "{\"size\":\"5000000000\"}"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct error err;
        auto_message void *message =
            proto_json_read(cases[i].type, cases[i].in, strlen(cases[i].in), &err);
        cr_assert_not_null(message, "%s: %s", cases[i].in, err.message);
        auto_free char *text = as_json(message);
        cr_assert_str_eq(text, cases[i].out);
    }
}

Test(proto_json, writes_any_name_and_any_time_as_valid_json)
{
    Envd__Timestamp time = ENVD__TIMESTAMP__INIT;
    Envd__Entry entry = ENVD__ENTRY__INIT;
    time.seconds = INT64_MAX;
    time.nanos = 5;
    entry.modified_time = &time;
    entry.name = "a\xff\n";
    auto_free char *text = as_json(&entry);
    cr_assert_str_eq(
        text, "{\"name\":\"a\\ufffd\\u000a\",\"modifiedTime\":\"9999-12-31T23:59:59.000000005Z\"}");
}

Test(proto_json, damaged_input_is_read_or_refused_with_a_cause)
{
    static const char replacements[] = "{}[]\",:-0e\\nt\xff";
    size_t refused = 0;
    for (unsigned round = 0, seed = 1; round < 3000; round++) {
        char text[] = START;
        struct error err = {0};
        text[rand_r(&seed) % strlen(text)] = replacements[rand_r(&seed) % strlen(replacements)];
        auto_message void *message =
            proto_json_read(&envd__start_request__descriptor, text, strlen(text), &err);
        auto_free char *again = message ? as_json(message) : NULL;
        auto_json json_t *valid = again ? json_loads(again, 0, NULL) : NULL;
        cr_assert(valid || (err.code == ERROR_INVALID && *err.message), "%s", text);
        refused += !message;
    }
    cr_assert(refused > 0 && refused < 3000);
}

#include "cubectl/template/first_use.h"

#include "common/base/text.h"
#include "common/template/builtin.h"
#include "cubectl/frame/client.h"

bool first_use_post(const char *path, const json_t *body, json_t **reply, struct error *err)
{
    char shown[ERROR_MESSAGE_MAX] = "";
    while (!client_call("POST", path, body, reply, err)) {
        const char *step = strchr(err->message, '(');
        if (!builtin_is_being_made(err) || !step)
            return false;
        if (!*shown)
            fprintf(stderr, "%.*s\n", (int)strcspn(err->message, ";"), err->message);
        if (!text_equal(shown, step))
            fprintf(stderr, "  %.*s\n", (int)strlen(step) - 2, step + 1);
        text_copy(shown, sizeof shown, step);
    }
    return true;
}

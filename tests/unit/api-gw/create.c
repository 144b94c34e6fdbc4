#include <criterion/criterion.h>

#include "api-gw/sandbox/create.h"

static const char whole[] =
    "{\"templateID\": \"base\", \"timeout\": 7, \"cpuCount\": 2, \"memoryMB\": 256,"
    " \"metadata\": {\"a\": \"1\"}, \"envVars\": {\"B\": \"2\"}, \"autoPause\": true,"
    " \"autoResume\": {\"enabled\": true}, \"pausedRetentionSeconds\": 60, \"iam\": null,"
    " \"network\": {\"allowPublicTraffic\": false, \"maskRequestHost\": \"h:${PORT}\","
    " \"httpsPorts\": [8443]}}";

Test(create, each_option_reaches_the_record)
{
    struct error err;
    auto_json json_t *body = json_loads(whole, 0, NULL);
    auto_message Cube__Sandbox *sandbox = create_parse(body, "team", 15, &err);
    cr_assert(sandbox, "%s", err.message);
    const Cube__SandboxSpec *spec = sandbox->spec;
    cr_assert(sandbox->timeout_ms == 7000 && spec->cpus == 2 && spec->memory_mib == 256);
    cr_assert_str_eq(sandbox->metadata[0]->value, "1");
    cr_assert_str_eq(spec->env[0]->key, "B");
    cr_assert(sandbox->lifecycle->auto_pause && sandbox->lifecycle->auto_resume);
    cr_assert_eq(sandbox->lifecycle->paused_retention_ms, 60000);
    cr_assert(spec->ingress->private_traffic && spec->ingress->https_ports[0] == 8443);
    cr_assert_str_eq(spec->ingress->mask_host, "h:${PORT}");
}

/* Replaces one value, at any depth, with one that no field takes. Returns the outermost name. */
static const char *spoil(json_t *object, unsigned *seed)
{
    static const char *const misfits[] = {"1.5", "-1", "[[]]", "99999999999", "{\"\": []}"};
    void *at = json_object_iter(object);
    for (size_t skip = (size_t)rand_r(seed) % json_object_size(object); skip > 0; skip--)
        at = json_object_iter_next(object, at);
    if (json_is_object(json_object_iter_value(at)) && rand_r(seed) % 2)
        spoil(json_object_iter_value(at), seed);
    else
        json_object_iter_set_new(
            object, at,
            json_loads(misfits[rand_r(seed) % ARRAY_SIZE(misfits)], JSON_DECODE_ANY, NULL));
    return json_object_iter_key(at);
}

Test(create, a_wrong_value_anywhere_is_refused_by_name)
{
    for (unsigned round = 0; round < 1000; round++) {
        unsigned seed = round * 2654435761U;
        auto_json json_t *body = json_loads(whole, 0, NULL);
        auto_free char *name = strdup(spoil(body, &seed));
        struct error err;
        auto_message Cube__Sandbox *sandbox = create_parse(body, "team", 15, &err);
        cr_assert_null(sandbox, "round %u: %s", round, name);
        cr_assert(err.code == ERROR_INVALID && strstr(err.message, name), "%s: %s", name,
                  err.message);
    }
}

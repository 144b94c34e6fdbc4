#include "cubectl/doctor/commands.h"

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/cluster/settings.h"
#include "common/config/config.h"
#include "common/config/paths.h"
#include "cubectl/cluster/local.h"
#include "cubectl/cluster/service.h"
#include "cubectl/doctor/check.h"
#include "cubectl/frame/client.h"
#include "cubectl/frame/output.h"

static const char *const verdict_names[] = {
    [VERDICT_OK] = "ok",
    [VERDICT_SKIPPED] = "skipped",
    [VERDICT_WARNING] = "warning",
    [VERDICT_FAILURE] = "failure",
};

/* Why a check cannot run, or NULL. */
static const char *obstacle(enum check_needs needs)
{
    bool has_home = file_exists(paths_home());
    switch (needs) {
    case NEEDS_NOTHING:
        return NULL;
    case NEEDS_NODE:
        if (!has_home && client_is_configured())
            return "the cluster is on other machines";
        return cluster_runs("cube-nodelet") ? NULL : "this machine runs no sandboxes";
    case NEEDS_HOME:
        return geteuid() != 0 ? "it needs root" : has_home ? NULL : "no cluster has run here";
    case NEEDS_API:
        return client_is_configured() ? NULL : "there is no cluster to call";
    }
    return NULL;
}

static void print_finding(const char *name, const struct finding *finding)
{
    printf("%-8s %-12s ", verdict_names[finding->verdict], name);
    output_text(stdout, finding->detail, false);
    if (*finding->fix)
        printf("\n%22sfix: %s", "", finding->fix);
    putchar('\n');
    fflush(stdout);
}

static bool doctor(struct invocation *call, struct error *err)
{
    (void)err;
    static const struct check *const tables[] = {host_checks, home_checks, cluster_checks};
    /* What is wrong with the file is for the check of the settings to say. */
    auto_free char *settings = paths_in_home("cubicle.conf");
    config_load(settings, NULL);

    auto_json json_t *rows = json_array();
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
        for (const struct check *check = tables[i]; check->name; check++) {
            struct finding finding = {0};
            const char *why_not = obstacle(check->needs);
            if (why_not)
                found_nothing(&finding, "%s", why_not);
            else
                check->run(&finding);
            call->exit_status |= finding.verdict == VERDICT_FAILURE;
            if (!call->json)
                print_finding(check->name, &finding);
            json_array_append_new(
                rows, json_pack("{ss ss so so}", "check", check->name, "status",
                                verdict_names[finding.verdict], "detail", json_text(finding.detail),
                                "fix", *finding.fix ? json_text(finding.fix) : json_null()));
        }
    }
    if (call->json)
        output_json(rows);
    return true;
}

static bool check_file(struct invocation *call, struct error *err)
{
    auto_free char *given =
        call->operand_count ? xstrdup(call->operands[0]) : paths_in_home("cubicle.conf");
    auto_free char *path = realpath(given, NULL);
    if (!path)
        return error_from_errno(err, "open %s", given);
    return config_load(path, err) && service_check_file(path, err);
}

const struct command doctor_commands[] = {
    {"check", "[FILE]",
     "Check a file of settings, or the cluster's own; say nothing if it is right", check_file, NULL,
     "check new.conf"},
    {"doctor", "", "Check this machine and the cluster, and say how to fix what is wrong", doctor,
     NULL, "doctor --json"},
    {0},
};

#include "cubectl/backup/commands.h"

#include "cubectl/backup/backup.h"
#include "cubectl/backup/restore.h"
#include "cubectl/frame/output.h"

/* Releases the manifest, which is NULL after a failure. */
static bool report(const struct invocation *call, json_t *manifest, const char *deed)
{
    auto_json json_t *owned = manifest;
    if (!owned)
        return false;
    if (call->json) {
        output_json(owned);
        return true;
    }
    printf("%s %zu files, as of ", deed, json_object_size(json_object_get(owned, "files")));
    output_text(stdout, json_get_text(owned, "createdAt"), false);
    puts(".");
    if (*json_get_text(owned, "replaced"))
        printf("What they replaced is in %s.\n", json_get_text(owned, "replaced"));
    return true;
}

static bool backup(struct invocation *call, struct error *err)
{
    return report(call, backup_write(call->operands[0], err), "Saved");
}

static bool restore(struct invocation *call, struct error *err)
{
    if (invocation_option(call, "check"))
        return report(call, restore_check(call->operands[0], err), "The backup is whole, with");
    bool replace = invocation_option(call, "replace");
    return report(call, restore_apply(call->operands[0], replace, err), "Restored");
}

static const struct command_option restore_options[] = {
    {"check", NULL, "only read the backup through, and change nothing"},
    {"replace", NULL, "move the present database aside"},
    {0},
};

const struct command backup_commands[] = {
    {"backup", "FILE", "Save the control plane's database and keys, while it runs", backup, NULL,
     "backup /var/backups/cubicle.tar.zst"},
    {"restore", "FILE", "Put a backup back, while the scheduler is stopped", restore,
     restore_options, "restore /var/backups/cubicle.tar.zst --replace"},
    {0},
};

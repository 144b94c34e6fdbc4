/* cube-vmm: runs one microVM, and works on the layers of its disk. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "hypervisor/control/control.h"
#include "hypervisor/disk/disk.h"
#include "hypervisor/disk/layer.h"
#include "hypervisor/jail/jail.h"

enum {
    FIRST_FD = 3
};

static bool run(const char *argument, struct error *err)
{
    (void)argument;
    control_run(FIRST_FD, err);
    return false;
}

static bool import(const char *argument, struct error *err)
{
    (void)argument;
    return disk_import(FIRST_FD + 1, FIRST_FD, err);
}

/* The layers were written by a VMM, which its guest may have taken over. */
static bool merge(const char *argument, struct error *err)
{
    int layers[DISK_DEPTH_MAX];
    int64_t count, size_mb = 0;
    auto_free char *words = xstrdup(argument);
    char *size = words;
    if (!text_to_int(strsep(&size, ":"), 1, DISK_DEPTH_MAX, &count))
        return error_set(err, ERROR_INVALID, "COUNT must be from 1 to %d", DISK_DEPTH_MAX);
    if (size && !text_to_int(size, 1, DISK_SIZE_MAX / MIB, &size_mb))
        return error_set(err, ERROR_INVALID, "MIB must be from 1 to %lu", DISK_SIZE_MAX / MIB);
    for (int i = 0; i < count; i++)
        layers[i] = FIRST_FD + 1 + i;
    uint64_t bytes = (uint64_t)size_mb * MIB;
    return jail_enter(err) && jail_lock(layer_file_size_max(bytes ?: DISK_SIZE_MAX), err) &&
           disk_merge(bytes, layers, (size_t)count, FIRST_FD, err);
}

static const struct command {
    const char *name, *argument, *summary;
    bool (*run)(const char *argument, struct error *err);
} commands[] = {
    {"run", "", "Run the microVM that a VmmStart on descriptor 3 describes", run},
    {"import", "", "Write the raw disk image on descriptor 4 to 3 as a layer", import},
    {"merge", "COUNT[:MIB]", "Write the layers of a disk, on descriptors 4 and up, to 3 as one",
     merge},
};

int main(int argc, char **argv)
{
    log_init("cube-vmm");
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        const struct command *command = &commands[i];
        if (argc != (*command->argument ? 3 : 2) || !text_equal(argv[1], command->name))
            continue;
        struct error err;
        bool done = command->run(argv[2], &err);
        if (!done)
            fprintf(stderr, "cube-vmm: %s\n", err.message);
        _exit(!done); /* what runs at exit is not allowed in the jail */
    }
    bool asked = argc == 2 && text_equal(argv[1], "--help");
    FILE *out = asked ? stdout : stderr;
    fputs("usage: cube-vmm COMMAND\n\nThe nodelet runs this program.\n\n", out);
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        fprintf(out, "  %-6s %-11s %s\n", commands[i].name, commands[i].argument,
                commands[i].summary);
    return asked ? 0 : 2;
}

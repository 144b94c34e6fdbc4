#include "nodelet/machine/programs.h"

#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/config/paths.h"
#include "nodelet/machine/files.h"

static char *path_in(const char *folder, enum program program)
{
    return xasprintf("%s/%s", folder, program == PROGRAM_AGENT ? "agent" : "kernel");
}

char *program_of_node(enum program program)
{
    return program == PROGRAM_AGENT
               ? paths_program("cube-agent")
               : xasprintf("%s/kernel/vmlinux", paths_cache_with("kernel/vmlinux"));
}

bool program_lay_out(enum program program, const char *checkpoint, const char *folder,
                     struct error *err)
{
    auto_free char *saved = checkpoint ? path_in(checkpoint, program) : NULL;
    auto_free char *own = program_of_node(program);
    auto_free char *target = path_in(folder, program);
    if (!files_share(saved && file_exists(saved) ? saved : own, target, err))
        return false;
    /* A copy from another file system is not executable. */
    return program != PROGRAM_AGENT || access(target, X_OK) == 0 || chmod(target, 0755) == 0 ||
           error_from_errno(err, "make %s executable", target);
}

char *program_of_machine(enum program program, const char *folder)
{
    auto_free char *path = path_in(folder, program);
    /* A home that is mounted noexec must not stop containers from starting. */
    bool usable = access(path, program == PROGRAM_AGENT ? X_OK : R_OK) == 0;
    return usable ? take_pointer(&path) : program_of_node(program);
}

bool programs_hand_on(const char *folder, const char *checkpoint, struct error *err)
{
    for (enum program program = 0; program < PROGRAM_COUNT; program++) {
        auto_free char *source = path_in(folder, program);
        auto_free char *target = path_in(checkpoint, program);
        if (file_exists(source) && !files_share(source, target, err))
            return false;
    }
    return true;
}

/* cube-box: one sandbox, for as long as the caller on descriptor 3 wants it. */
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "nodelet/container/helper.h"
#include "nodelet/embedded/caller.h"
#include "nodelet/embedded/service.h"
#include "nodelet/volume/export.h"

int main(int argc, char **argv)
{
    if (argc > 1 && text_equal(argv[1], HELPER_OPTION))
        helper_main(argc - 2, argv + 2);
    if (argc > 1 && text_equal(argv[1], EXPORT_OPTION))
        volume_export_main(argc - 2, argv + 2);
    if (argc > 1 || fcntl(CALLER_FD, F_SETFL, O_NONBLOCK) < 0) {
        fputs("cube-box runs one sandbox for libcubicle. Use `cubectl run`.\n", stderr);
        return argc == 2 && text_equal(argv[1], "--help") ? 0 : 2;
    }
    log_init("cube-box");
    signal(SIGPIPE, SIG_IGN);
    umask(022);
    embedded_serve();
    return 0;
}

/* The program that is called cubectl. The client of a cluster loads some forty libraries, which
 * takes as long as starting a container does, so that is cube-client and only `run` is done here.
 */
#include "common/base/text.h"
#include "common/config/paths.h"
#include "cubectl/box/commands.h"

int main(int argc, char **argv)
{
    static const struct command *const tables[] = {box_commands, NULL};
    if (argc > 1 && text_equal(argv[1], "run"))
        return command_main(tables, argc, argv);
    auto_free char *client = paths_program("cube-client");
    execv(client, argv);
    fprintf(stderr, "cubectl: run %s: %m\n", client);
    return 1;
}

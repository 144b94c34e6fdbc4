#include "cubectl/backup/commands.h"
#include "cubectl/box/commands.h"
#include "cubectl/checkpoint/commands.h"
#include "cubectl/cluster/commands.h"
#include "cubectl/cluster/node.h"
#include "cubectl/context/context.h"
#include "cubectl/doctor/commands.h"
#include "cubectl/event/commands.h"
#include "cubectl/frame/manual.h"
#include "cubectl/mcp/commands.h"
#include "cubectl/network/commands.h"
#include "cubectl/remote/commands.h"
#include "cubectl/sandbox/commands.h"
#include "cubectl/sandbox/watch.h"
#include "cubectl/store/commands.h"
#include "cubectl/team/commands.h"
#include "cubectl/team/ledger.h"
#include "cubectl/template/commands.h"
#include "cubectl/volume/commands.h"

int main(int argc, char **argv)
{
    static const struct command *const tables[] = {
        cluster_commands,    //
        node_commands,       //
        sandbox_commands,    //
        watch_commands,      //
        remote_commands,     //
        box_commands,        //
        checkpoint_commands, //
        team_commands,       //
        ledger_commands,     //
        event_commands,      //
        template_commands,   //
        store_commands,      //
        volume_commands,     //
        network_commands,    //
        mcp_commands,        //
        backup_commands,     //
        doctor_commands,     //
        context_commands,    //
        manual_commands,     //
        NULL,                //
    };
    return command_main(tables, argc, argv);
}

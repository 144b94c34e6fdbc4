#include "cubectl/remote/commands.h"

#include "common/base/text.h"
#include "cubectl/sandbox/exec.h"

static bool shell(struct invocation *call, struct error *err)
{
    const char *terminal = getenv("TERM");
    auto_json json_t *process =
        json_pack("{ss s[s] so* s{so}}", "cmd", "/bin/bash", "args", "-l", "cwd",
                  json_string(invocation_option(call, "cwd")), "envs", "TERM",
                  json_text(text_empty(terminal) ? "xterm-256color" : terminal));
    return (call->operand_count == 1 ||
            exec_set_command(process, call->operands + 1, call->operand_count - 1, err)) &&
           invocation_pairs(call, "env", json_object_get(process, "envs"), err) &&
           exec_in_terminal(call->operands[0], process, invocation_option(call, "user"),
                            &call->exit_status, err);
}

static const struct command_option shell_options[] = {
    {"user", "NAME", "whom to run as (default: the template's user)"},
    {"cwd", "FOLDER", "where to start"},
    {"env", "KEY=VALUE", "a variable; may be repeated"},
    {0},
};

static const struct command_option copy_options[] = {
    {"user", "NAME", "who owns the copies in the sandbox (default: the template's user)"},
    {0},
};

static const struct command_option forward_options[] = {
    {"address", "IP", "where to listen (default 127.0.0.1)"},
    {0},
};

static const struct command_option ssh_options[] = {
    {"ttl", "SECONDS", "how long it admits new connections (default 3600, at most 86400)"},
    {"user", "NAME", "whom it admits (default: the template's user)"},
    {"name", "HOST", "what ssh is to call the sandbox (default: its id)"},
    {"dir", "FOLDER", "where credentials are kept (default ~/.ssh/cubicle)"},
    {0},
};

const struct command remote_commands[] = {
    {"shell", "ID -- [CMD…]", "Open a terminal in a sandbox", shell, shell_options,
     "shell $id --user root"},
    {"cp", "FROM TO", "Copy a file or folder to or from a sandbox, named as ID:PATH", remote_copy,
     copy_options, "cp ./src $id:/home/user"},
    {"port-forward", "ID PORT…", "Carry local TCP ports to a sandbox's; each is PORT or LOCAL:PORT",
     remote_forward, forward_options, "port-forward $id 15432:5432"},
    {"ssh-config", "ID", "Make a short-lived SSH credential, and print its ssh_config entry",
     remote_ssh_config, ssh_options, "ssh-config $id >box.conf && ssh -F box.conf $id"},
    {"ssh-proxy", "FOLDER", "Carry one SSH connection; ssh runs this as its ProxyCommand",
     remote_ssh_proxy, NULL, "ssh-proxy $credential_folder"},
    {0},
};

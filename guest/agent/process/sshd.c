#include "guest/agent/process/sshd.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/channel/ssh_key.h"
#include "common/loop/stream.h"
#include "guest/agent/file/path.h"
#include "guest/agent/process/spawn.h"
#include "guest/agent/system/claim.h"
#include "guest/agent/system/identity.h"
#include "guest/agent/system/journal.h"

static const char *const programs[] = {"/usr/sbin/sshd", "/usr/bin/sshd", "/usr/local/sbin/sshd"};

static const char fixed_settings[] = "AuthenticationMethods publickey\n"
                                     "PasswordAuthentication no\n"
                                     "StrictModes no\n"
                                     "LoginGraceTime 120\n"
                                     "MaxSessions 64\n"
                                     "PrintMotd no\n"
                                     "PrintLastLog no\n"
                                     "AcceptEnv COLORTERM\n"
                                     "Subsystem sftp internal-sftp\n";

static size_t server_count;

static const char *find_program(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(programs); i++)
        if (file_exists(programs[i]))
            return programs[i];
    return NULL;
}

bool sshd_check(const struct account *account, struct error *err)
{
    if (!find_program())
        return error_set(
            err, ERROR_UNSUPPORTED,
            "this sandbox has no sshd: install the package openssh-server in it or in "
            "its template, or use cubectl shell, cp and port-forward, which need none");
    if (!account->name[strspn(account->name, "0123456789")])
        return error_set(err, ERROR_INVALID, "SSH needs an entry in /etc/passwd for user %s",
                         account->name);
    return true;
}

/* The sandbox's variables, but for those that a line of the file cannot hold. */
static void print_environment(FILE *out)
{
    const struct environment *environment = identity_environment();
    size_t count = 0;
    for (size_t i = 0; i < environment->count && count < SSHD_VARIABLES_MAX; i++) {
        const char *entry = environment->entries[i];
        if (strpbrk(entry, "\r\n"))
            continue;
        fputs(count++ ? " \"" : "SetEnv \"", out);
        for (; *entry; entry++)
            fprintf(out, strchr("\"\\", *entry) ? "\\%c" : "%c", *entry);
        fputc('"', out);
    }
    fputc('\n', out);
}

static char *make_settings(const char *folder, const char *user)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        abort();
    fprintf(out,
            "HostKey %s/host_key\nAuthorizedKeysFile %s/authorized_keys\nAllowUsers \"%s\"\n%s",
            folder, folder, user, fixed_settings);
    print_environment(out);
    fclose(out);
    return text;
}

static bool write_files(const char *folder, const struct account *account, const char *key,
                        struct error *err)
{
    struct ssh_key host = ssh_key_derive(identity_token());
    auto_free char *host_key = ssh_key_file(&host);
    auto_free char *authorized = xasprintf(SSH_KEY_TYPE " %s\n", key);
    auto_free char *settings = make_settings(folder, account->name);
    const struct {
        const char *name, *text;
    } files[] = {{"host_key", host_key}, {"authorized_keys", authorized}, {"config", settings}};
    if (!folder_make(folder, 0755, err))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        auto_free char *path = path_child(folder, files[i].name);
        if (!file_replace_volatile(path, files[i].text, strlen(files[i].text), 0400, err))
            return false;
        if (chown(path, account->uid, account->gid) < 0)
            return error_from_errno(err, "give %s to %s", path, account->name);
    }
    return true;
}

static void on_exit_status(int status, void *context)
{
    (void)status;
    auto_free char *folder = context;
    tree_remove(folder, NULL);
    server_count--;
}

/* It writes each line whole. */
static void copy_log(void *argument)
{
    auto_free int *log = argument;
    char text[JOURNAL_MESSAGE_MAX];
    ssize_t count;
    while ((count = stream_read_some(*log, text, sizeof(text) - 1, TASK_FOREVER, NULL)) > 0) {
        text[count] = '\0';
        for (char *rest = text, *line; (line = strsep(&rest, "\r\n"));)
            if (*line)
                journal_add("sshd: %s", line);
    }
    close(*log);
}

/* The server hands each terminal to the group tty, and so must be in it where new terminals are not
 * that group's already, as on gVisor. */
static void join_terminal_group(struct account *account)
{
    struct account tty;
    if (account->group_count == ACCOUNT_GROUPS_MAX || !account_find("0:tty", &tty, NULL))
        return;
    auto_close int master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    unsigned number;
    char path[32];
    struct stat terminal;
    if (master >= 0 && ioctl(master, TIOCGPTN, &number) == 0 &&
        text_format(path, sizeof(path), "/dev/pts/%u", number) && stat(path, &terminal) == 0 &&
        terminal.st_gid != tty.gid)
        account->groups[account->group_count++] = tty.gid;
}

static bool launch(char *folder, const struct account *account, struct child *child,
                   struct error *err)
{
    auto_free char *config = path_child(folder, "config");
    char *argv[] = {(char *)find_program(), "-i", "-e", "-f", config, NULL};
    auto_environment struct environment environment = {0};
    environment_set(&environment, "HOME", account->home, NULL);
    struct account runner = *account;
    join_terminal_group(&runner);
    struct spawn_request request = {argv, &environment, &runner, "/", .socket = true};
    /* As root it confines its first stage to a folder that an init system would have made. */
    return (account->uid != 0 || folder_make("/run/sshd", 0755, err)) &&
           spawn(&request, child, on_exit_status, folder, err);
}

int sshd_start(const struct account *account, const char *key, struct error *err)
{
    if (!sshd_check(account, err))
        return -1;
    if (server_count >= SSHD_CONNECTIONS_MAX) {
        error_format(err, ERROR_QUOTA, "the sandbox already has %d SSH connections",
                     SSHD_CONNECTIONS_MAX);
        return -1;
    }
    char name[17];
    random_hex(name, sizeof(name));
    /* In memory, so its keys reach no layer. It is freed when the server exits. */
    char *folder = xasprintf(CLAIM_FOLDER "/ssh-%s", name);
    struct child child;
    server_count++;
    if (!write_files(folder, account, key, err) || !launch(folder, account, &child, err)) {
        on_exit_status(0, folder);
        return -1;
    }
    task_start(copy_log, xmemdup(&child.errors, sizeof(child.errors)));
    return child.input;
}

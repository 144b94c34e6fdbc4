#include "cubectl/box/run.h"

#include <signal.h>
#include <termios.h>

#include "common/base/alloc.h"
#include "common/base/text.h"
#include "cubectl/frame/output.h"
#include "cubectl/library/cubicle.h"

enum {
    STATUS_TIMED_OUT = 124,
    STATUS_FAILED = 125,
    STATUS_NOT_STARTED = 127,
};

static const int forwarded[] = {SIGHUP,  SIGINT,   SIGQUIT, SIGTERM, SIGUSR1,
                                SIGUSR2, SIGWINCH, SIGTSTP, SIGCONT, SIGALRM};

/* For the signal handler. */
static struct cubicle *sandbox;
static struct termios usual, raw;
static bool has_terminal;

static void say(const char *line, void *unused)
{
    (void)unused;
    fputs("cubectl: ", stderr);
    output_text(stderr, line, true);
    fputs(has_terminal ? "\r\n" : "\n", stderr);
}

static void set_terminal(const struct termios *settings)
{
    if (has_terminal)
        tcsetattr(STDIN_FILENO, TCSADRAIN, settings);
}

/* The command leads a session of its own, so SIGTSTP would not stop it. */
static void forward(int signal)
{
    int saved = errno;
    if (signal == SIGCONT)
        set_terminal(&raw);
    cubicle_signal(sandbox, signal == SIGTSTP ? SIGSTOP : signal);
    if (signal == SIGTSTP) {
        set_terminal(&usual);
        raise(SIGSTOP);
    }
    errno = saved;
}

/* One that we were started ignoring, by nohup say, stays ignored. */
static void handle_signals(void (*handler)(int))
{
    for (size_t i = 0; i < ARRAY_SIZE(forwarded); i++) {
        struct sigaction before;
        if (sigaction(forwarded[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(forwarded[i], &(struct sigaction){.sa_handler = handler}, NULL);
    }
}

/* In the background, the terminal's input is another job's. */
static bool is_in_background(void)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return foreground > 0 && foreground != getpgrp();
}

static bool wants_terminal(void)
{
    return !is_in_background() && isatty(STDOUT_FILENO) && isatty(STDERR_FILENO) &&
           tcgetattr(STDIN_FILENO, &usual) == 0;
}

/* A signal that comes before the command is known waits for it. */
static int run_command(const char *const *argv, bool terminal)
{
    const int without_input[] = {-1, STDOUT_FILENO, STDERR_FILENO};
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    has_terminal = terminal;
    raw = usual;
    cfmakeraw(&raw);
    set_terminal(&raw);
    int result = cubicle_spawn(sandbox, argv, is_in_background() ? without_input : NULL,
                               terminal ? CUBICLE_TERMINAL : 0);
    if (result == 0)
        handle_signals(forward);
    sigprocmask(SIG_SETMASK, &before, NULL);
    result = result ?: cubicle_wait(sandbox);
    handle_signals(SIG_DFL);
    set_terminal(&usual);
    has_terminal = false;
    return result;
}

static int report(int failure, int status)
{
    say(cubicle_error(sandbox), NULL);
    return failure == CUBICLE_TIMED_OUT ? STATUS_TIMED_OUT : status;
}

static int run(const struct invocation *call)
{
    bool terminal = wants_terminal();
    if (terminal && getenv("TERM"))
        cubicle_set(sandbox, "env", "TERM");
    for (size_t i = 0; i < call->option_count; i++)
        if (!text_equal(call->options[i].name, "quiet"))
            cubicle_set(sandbox, call->options[i].name, call->options[i].value);
    if (!invocation_option(call, "quiet"))
        cubicle_on_notice(sandbox, say, NULL);
    int status = cubicle_start(sandbox);
    if (status < 0)
        return report(status, STATUS_FAILED);
    status = run_command((const char *const *)call->operands, terminal);
    if (status < 0)
        status = report(status, status == CUBICLE_NOT_FOUND ? STATUS_NOT_STARTED : STATUS_FAILED);
    /* A time-out that falls after the command's end has cost nothing. */
    int stopped = cubicle_stop(sandbox);
    return stopped < 0 && stopped != CUBICLE_TIMED_OUT ? report(stopped, STATUS_FAILED) : status;
}

bool run_in_sandbox(struct invocation *call, struct error *err)
{
    if (!(sandbox = cubicle_new()))
        return error_from_errno(err, "make a sandbox");
    call->exit_status = run(call);
    cubicle_free(take_pointer(&sandbox));
    return true;
}

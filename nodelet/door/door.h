/* A door is a child that holds a TCP socket in the nodelet's place, so that what strangers send is
 * not parsed as root. It has an id of its own, no capabilities, and no system call that takes a
 * path or makes a connection. It dies with the nodelet, which replaces it if it dies first. */
#pragma once

#include "common/base/confine.h"
#include "common/loop/task.h"
#include "proto/door.pb-c.h"

#define DOOR_OPTION "--door"

/* A door's descriptors. The last two lead to the nodelet. */
enum {
    DOOR_TCP_FD = 3,
    DOOR_ASK_FD,
    DOOR_NEWS_FD,
};

struct door {
    const char *name; /* its process's, and what follows DOOR_OPTION */
    /* Fills in the news, with text that message_set_text has set. Does not wait. */
    void (*write_news)(Cube__DoorNews *news);
    /* For door_open. Waits for what the door asks next, and answers it. False has it replaced. */
    bool (*answer)(int fd);
    /* The module's own. */
    char *address;
    pid_t pid;
    int ask_fd, news_fd;
    bool closed;
    struct task_mutex busy;
};

/* In the nodelet. All four wait. The first returns once the door serves `address` (tcp.h). */
bool door_open(struct door *door, const char *address, struct error *err);
/* For a door that is never opened: ends its last process, and starts one on `connection`, which it
 * closes. Returns the socket that is joined to its DOOR_ASK_FD, or -1. */
int door_hand_over(struct door *door, int connection, struct error *err);
/* Sends the news again. A door that does not take it is replaced. */
void door_tell(struct door *door);
/* For good. Also takes one that was never opened. */
void door_close(struct door *door);

/* In the child. */
struct door_work {
    const char *name;
    /* Beyond those that every door may make. Never both sendmsg and setsockopt: it could then hand
     * the nodelet a socket whose closing blocks. */
    const struct allowed_call *calls;
    size_t call_count;
    bool (*take_news)(const Cube__DoorNews *news, struct error *err);
    /* Starts the work on DOOR_TCP_FD, after the first news. */
    void (*serve)(void);
};

_Noreturn void door_main(const struct door_work *work);

/* Variables that release what they hold when they leave scope. take_fd and take_pointer hand the
 * ownership on. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Closes *fd if it is open and sets it to -1. Keeps errno. */
static inline void close_fd(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

static inline void cleanup_free(void *variable)
{
    free(*(void **)variable);
}

static inline void cleanup_file(FILE **file)
{
    if (*file)
        fclose(*file);
}

static inline void cleanup_dir(DIR **dir)
{
    if (*dir)
        closedir(*dir);
}

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

#define take_pointer(variable)                                                                     \
    ({                                                                                             \
        __typeof__(*(variable)) taken_ = *(variable);                                              \
        *(variable) = NULL;                                                                        \
        taken_;                                                                                    \
    })

#define auto_cleanup(function) __attribute__((cleanup(function)))
#define auto_close auto_cleanup(close_fd)
#define auto_free auto_cleanup(cleanup_free)
#define auto_fclose auto_cleanup(cleanup_file)
#define auto_closedir auto_cleanup(cleanup_dir)

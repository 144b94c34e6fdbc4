/* Two handles of libcubicle side by side. test_embedded.py builds it; it is silent if all is well.
 */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cubectl/library/cubicle.h"

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                                \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

#define SH(script) ((const char *const[]){"sh", "-c", script, NULL})

static const int silent[] = {-1, -1, -1};

static struct cubicle *with_image(const char *image)
{
    struct cubicle *handle = cubicle_new();
    EXPECT(handle && cubicle_set(handle, "image", image) == 0);
    EXPECT(cubicle_set(handle, "backend", "container") == 0);
    return handle;
}

int main(int argc, char **argv)
{
    EXPECT(argc == 2);
    struct cubicle *one = with_image(argv[1]), *two = with_image(argv[1]);
    EXPECT(cubicle_wait(one) == CUBICLE_INVALID);
    EXPECT(cubicle_run(one, SH("touch /mark"), silent) == 0);
    EXPECT(cubicle_set(one, "memory", "64") == CUBICLE_INVALID);

    EXPECT(cubicle_spawn(two, SH("test -e /mark || exec sleep 600"), silent, 0) == 0);
    EXPECT(cubicle_spawn(two, SH("true"), silent, 0) == CUBICLE_INVALID);
    EXPECT(cubicle_run(one, (const char *const[]){"absent", NULL}, silent) == CUBICLE_NOT_FOUND);
    EXPECT(strstr(cubicle_error(one), "absent"));
    EXPECT(cubicle_run(one, SH("true"), (const int[]){-1, 99, -1}) == CUBICLE_INVALID);

    int ends[2], stuck[2];
    char said[16] = "";
    EXPECT(pipe(ends) == 0 && pipe(stuck) == 0);
    EXPECT(cubicle_spawn(one, SH("ls /mark"), (const int[]){-1, ends[1], -1}, 0) == 0);
    close(ends[1]);
    EXPECT(read(ends[0], said, sizeof(said) - 1) == 6 && read(ends[0], said, 1) == 0);
    EXPECT(cubicle_wait(one) == 0 && strcmp(said, "/mark\n") == 0);

    EXPECT(cubicle_signal(two, SIGKILL) == 0);
    EXPECT(poll(&(struct pollfd){.fd = cubicle_fd(two), .events = POLLIN}, 1, -1) == 1);
    EXPECT(cubicle_wait(two) == 128 + SIGKILL);
    EXPECT(cubicle_spawn(one, SH("yes"), (const int[]){-1, stuck[1], -1}, 0) == 0);
    EXPECT(cubicle_stop(one) == 0 && !*cubicle_backend(one));
    EXPECT(cubicle_run(one, SH("test -e /mark"), silent) == 1);

    EXPECT(cubicle_stop(two) == 0 && cubicle_set(two, "colour", "red") == 0);
    EXPECT(cubicle_start(two) == CUBICLE_INVALID && strstr(cubicle_error(two), "colour"));
    cubicle_free(one);
    cubicle_free(two);
    EXPECT(waitpid(-1, NULL, WNOHANG) < 0);
    return 0;
}

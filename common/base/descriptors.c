#include "common/base/descriptors.h"

#include <fcntl.h>
#include <unistd.h>

bool descriptors_are_short(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return true;
    close(ends[0]);
    close(ends[1]);
    return false;
}

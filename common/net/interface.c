#include "common/net/interface.h"

#include <net/if.h>
#include <sys/ioctl.h>

#include "common/base/text.h"

bool interface_raise(int fd, const char *name)
{
    struct ifreq request = {0};
    text_copy(request.ifr_name, sizeof(request.ifr_name), name);
    if (ioctl(fd, SIOCGIFFLAGS, &request) < 0)
        return false;
    if (request.ifr_flags & IFF_UP)
        return true;
    request.ifr_flags |= IFF_UP;
    return ioctl(fd, SIOCSIFFLAGS, &request) == 0;
}

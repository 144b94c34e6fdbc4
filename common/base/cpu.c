#include "common/base/cpu.h"

#include "common/base/cleanup.h"
#include "common/base/text.h"

bool cpu_offers_kvm(void)
{
    auto_fclose FILE *info = fopen("/proc/cpuinfo", "re");
    auto_free char *line = NULL;
    size_t room = 0;
    while (info && getline(&line, &room, info) > 0) {
        if (!text_after(line, "flags"))
            continue;
        for (char *rest = line, *flag; (flag = strsep(&rest, " \n"));)
            if (text_equal(flag, "vmx") || text_equal(flag, "svm"))
                return access("/dev/kvm", R_OK | W_OK) == 0;
        break;
    }
    return false;
}

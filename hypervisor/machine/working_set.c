#include "hypervisor/machine/working_set.h"

#include <sys/ioctl.h>
#include <sys/mman.h>

#include "common/base/alloc.h"

Cube__VmmWorkingSet *working_set_take(struct machine *machine, struct error *err)
{
    (void)machine, (void)err;
    return NULL;
}

void working_set_load(struct machine *machine, const Cube__VmmWorkingSet *set)
{
    (void)machine, (void)set;
}

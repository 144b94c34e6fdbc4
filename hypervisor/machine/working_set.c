#include "hypervisor/machine/working_set.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "common/base/alloc.h"
#include "common/base/message.h"

#ifndef KVM_PRE_FAULT_MEMORY /* Linux 6.11 */
struct kvm_pre_fault_memory {
    uint64_t gpa, size, flags, padding[5];
};
#define KVM_PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct kvm_pre_fault_memory)
#endif
#ifndef UFFD_FEATURE_WP_ASYNC /* Linux 6.7 */
#define UFFD_FEATURE_WP_ASYNC (1 << 15)
#endif

enum {
    BATCH_PAGES = 512
};

/* One of the two lists of a working set. */
struct runs {
    uint32_t **items;
    size_t *count;
    size_t pages_left;
};

static void add_page(struct runs *runs, uint32_t page)
{
    if (runs->pages_left == 0)
        return;
    runs->pages_left--;
    uint32_t *last = *runs->count ? *runs->items + *runs->count - 2 : NULL;
    if (last && last[0] + last[1] == page) {
        last[1]++;
        return;
    }
    array_append(*runs->items, *runs->count, page);
    array_append(*runs->items, *runs->count, 1);
}

static bool is_dirty(const struct guest_memory *memory, const uint8_t *host)
{
    uint64_t page = ((uintptr_t)host - (uintptr_t)memory->host) / GUEST_PAGE_SIZE;
    return page < memory->size / GUEST_PAGE_SIZE && memory->dirty[page / 64] >> (page % 64) & 1;
}

/* A page is in use if it is in this process's page tables. With nowhere to move pages to,
 * move_pages only says where each is; unlike /proc/self/pagemap it needs no file and shows no host
 * address. */
static bool scan(const struct guest_memory *memory, uint8_t *host, uint64_t address, uint64_t size,
                 struct runs *read, struct runs *written, struct error *err)
{
    for (uint64_t done = 0; done < size; done += BATCH_PAGES * GUEST_PAGE_SIZE) {
        uint8_t *pages[BATCH_PAGES];
        int nodes[BATCH_PAGES];
        size_t count = MIN((size - done) / GUEST_PAGE_SIZE, BATCH_PAGES);
        for (size_t i = 0; i < count; i++)
            pages[i] = host + done + i * GUEST_PAGE_SIZE;
        if (syscall(SYS_move_pages, 0, count, pages, NULL, nodes, 0) < 0)
            return error_from_errno(err, "find the pages in use");
        for (size_t i = 0; i < count; i++) {
            if (nodes[i] >= 0)
                add_page(is_dirty(memory, pages[i]) ? written : read,
                         (uint32_t)((address + done) / GUEST_PAGE_SIZE + i));
        }
    }
    return true;
}

Cube__VmmWorkingSet *working_set_take(struct machine *machine, struct error *err)
{
    auto_message Cube__VmmWorkingSet *set = xnew(Cube__VmmWorkingSet);
    cube__vmm_working_set__init(set);
    struct runs read = {&set->read, &set->n_read, WORKING_SET_READ_PAGES_MAX};
    struct runs written = {&set->written, &set->n_written, WORKING_SET_WRITTEN_PAGES_MAX};
    const struct guest_memory *memory = machine->vm.memory;
    const struct board *board = &machine->board;
    uint64_t low = MIN(memory->size, GUEST_HOLE_START);
    if (!vm_collect_dirty(&machine->vm, err) ||
        !scan(memory, memory->host, 0, low, &read, &written, err) ||
        !scan(memory, memory->host + low, GUEST_HOLE_END, memory->size - low, &read, &written,
              err) ||
        !scan(memory, board->images, board->images_address, board->images_size, &read, &written,
              err))
        return NULL;
    return take_pointer(&set);
}

static uint8_t *host_of(struct machine *machine, uint64_t address, uint64_t size)
{
    const struct board *board = &machine->board;
    uint64_t offset = address - board->images_address;
    if (offset < board->images_size && size <= board->images_size - offset)
        return board->images + offset;
    return guest_memory_at(machine->vm.memory, address, size, GUEST_READ);
}

/* On an older kernel either call fails, and the guest takes the faults after all. */
static void load_runs(struct machine *machine, const uint32_t *runs, size_t count,
                      size_t pages_left, bool write)
{
    for (size_t i = 0; i + 1 < count && runs[i + 1] <= pages_left; i += 2) {
        struct kvm_pre_fault_memory range = {.gpa = runs[i] * GUEST_PAGE_SIZE,
                                             .size = runs[i + 1] * GUEST_PAGE_SIZE};
        uint8_t *host = host_of(machine, range.gpa, range.size);
        pages_left -= runs[i + 1];
        if (!host || (write && madvise(host, range.size, MADV_POPULATE_WRITE) < 0))
            continue;
        if (ioctl(vcpus_fd(machine->vcpus, 0), KVM_PRE_FAULT_MEMORY, &range) < 0 && !write)
            (void)madvise(host, runs[i + 1] * GUEST_PAGE_SIZE, MADV_POPULATE_READ);
    }
}

void working_set_load(struct machine *machine, const Cube__VmmWorkingSet *set)
{
    load_runs(machine, set->written, set->n_written, WORKING_SET_WRITTEN_PAGES_MAX, true);
    load_runs(machine, set->read, set->n_read, WORKING_SET_READ_PAGES_MAX, false);
}

/* Linux maps the neighbours of a page that is read, unless a userfaultfd watches the mapping for
 * writes. This one protects no page, so it never hears of any. It must stay open. */
void working_set_watch(struct machine *machine)
{
    const struct guest_memory *memory = machine->vm.memory;
    const struct uffdio_range ranges[] = {
        {(uintptr_t)memory->host, memory->size},
        {(uintptr_t)machine->board.images, machine->board.images_size},
    };
    struct uffdio_api api = {.api = UFFD_API, .features = UFFD_FEATURE_WP_ASYNC};
    int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    if (fd < 0 || ioctl(fd, UFFDIO_API, &api) < 0) {
        close_fd(&fd);
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
        (void)ioctl(fd, UFFDIO_REGISTER,
                    &(struct uffdio_register){ranges[i], .mode = UFFDIO_REGISTER_MODE_WP});
}

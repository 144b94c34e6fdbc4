/* The files that a VMM opens: a kernel, a snapshot and layers of a disk. */
#include <elf.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/base/file.h"
#include "common/base/message.h"
#include "hypervisor/boot/layout.h"
#include "hypervisor/boot/linux.h"
#include "hypervisor/disk/layer.h"
#include "hypervisor/machine/snapshot.h"
#include "tests/fuzz.d/target.h"

enum {
    PAGE = 4096,
    MEMORY_LAYERS = 2,
    MEMORY_LAYER_PAGES = 8,
    DISK_BLOCKS = 24,
    DISK_LAYERS_MAX = 6,
    EXTENTS_MAX = 8,
};

/* The entry point of a kernel that loads is in RAM, above what the loader puts there. */
static bool run_kernel(struct input input)
{
    size_t initrd_size = (size_t)input_byte(&input) * PAGE;
    auto_close int kernel = input_file(input);
    auto_close int initrd = empty_file();
    require(ftruncate(initrd, (off_t)initrd_size) == 0);
    struct guest_memory *memory = guest_memory_new(2 * MIB, NULL);
    struct linux_boot boot = {kernel, initrd_size ? initrd : -1, "quiet", 2};
    uint64_t entry;
    bool loaded = linux_load(memory, &boot, &entry, NULL);
    if (loaded) {
        struct kvm_regs general;
        linux_entry_state(entry, &general, &(struct kvm_sregs){0});
        require(general.rip >= LAYOUT_HIGH_RAM && general.rip < memory->size);
    }
    guest_memory_free(memory);
    return loaded;
}

static void seed_kernel(void)
{
    seed_add_literal("\1");
    seed_add_value((Elf64_Ehdr){.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
                                .e_machine = EM_X86_64,
                                .e_entry = MIB,
                                .e_phoff = sizeof(Elf64_Ehdr),
                                .e_phentsize = sizeof(Elf64_Phdr),
                                .e_phnum = 2});
    seed_add_value((Elf64_Phdr){.p_type = PT_LOAD, .p_paddr = MIB, .p_filesz = 8, .p_memsz = PAGE});
    seed_add_value((Elf64_Phdr){.p_type = PT_NOTE});
    seed_end(true);
}

/* Each page starts with `first` plus its number. */
static int numbered_file(uint32_t first, uint32_t pages)
{
    int fd = empty_file();
    require(ftruncate(fd, (off_t)pages * PAGE) == 0);
    for (uint32_t i = 0; i < pages; i++)
        require(file_write_at(fd, &(uint32_t){first + i}, sizeof(first), (uint64_t)i * PAGE));
    return fd;
}

/* In place of KVM, which is never opened. It reads and writes as many bytes as KVM would, and all
 * its state is zero. */
static int pretend_kvm(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    void *data = va_arg(arguments, void *);
    va_end(arguments);
    extern typeof(ioctl) __real_ioctl;
    if (_IOC_TYPE(request) != KVMIO)
        return __real_ioctl(fd, request, data);
    if (_IOC_DIR(request) == _IOC_READ)
        memset(data, 0, _IOC_SIZE(request));
    else if (_IOC_DIR(request) != _IOC_NONE)
        free(xmemdup(data, _IOC_SIZE(request)));
    if (request == KVM_GET_MSR_INDEX_LIST)
        ((struct kvm_msr_list *)data)->nmsrs = 2;
    if (request != KVM_GET_MSRS && request != KVM_SET_MSRS)
        return 0;
    /* It has no MSR 0. */
    const struct kvm_msrs *msrs = data;
    uint32_t done = 0;
    while (done < msrs->nmsrs && msrs->entries[done].index != 0)
        done++;
    return (int)done;
}
REPLACE(ioctl, pretend_kvm);

static int vcpu_number(const struct vcpus *vcpus, uint32_t index)
{
    (void)vcpus;
    return -1 - (int)index;
}
REPLACE(vcpus_fd, vcpu_number);

static const struct kvm_cpuid_entry2 host_leaves[] = {{.function = 0, .eax = 7},
                                                      {.function = 1, .ecx = 1, .edx = 1}};

static struct machine *bare_machine(void)
{
    struct machine *machine = xnew(struct machine);
    machine->cpus = 1;
    machine->cpuid.count = ARRAY_SIZE(host_leaves);
    memcpy(machine->cpuid.entries, host_leaves, sizeof(host_leaves));
    machine->vm = (struct vm){.kvm = -1, .fd = -1, .memory = guest_memory_new(MIB, NULL)};
    machine->board.vm = &machine->vm;
    return machine;
}

static void add_devices(struct machine *machine)
{
    Cube__VmmStart start = CUBE__VMM_START__INIT;
    start.vsock = socket(AF_UNIX, SOCK_STREAM, 0);
    require((machine->disk = disk_open(MIB, NULL, 0, empty_file(), NULL)));
    machine->board.windows = xcalloc(BOARD_DEVICES_MAX, DEVICE_WINDOW_SIZE);
    require(board_add_devices(&machine->board, &start, machine->disk, NULL));
}

static void free_machine(struct machine *machine)
{
    for (size_t i = 0; i < machine->board.device_count; i++)
        machine->board.devices[i]->ops->free(machine->board.devices[i]);
    free(machine->board.windows);
    disk_close(machine->disk);
    guest_memory_free(machine->vm.memory);
    free(machine->disk_sealed);
    free(machine->image.extents);
    free(machine);
}

/* The files of memory layers are numbered by their ids. Returns NULL if the state is refused. */
static struct machine *restore(struct input packed, const uint64_t *ids, size_t count,
                               const int files[MEMORY_LAYERS + 1], const Cube__VmmWorkingSet *set)
{
    Cube__VmmLayer layers[MEMORY_LAYERS + 1] = {0}, *list[MEMORY_LAYERS + 1];
    require(count <= ARRAY_SIZE(layers));
    for (size_t i = 0; i < count; i++) {
        list[i] = &layers[i];
        layers[i].id = ids[i];
        layers[i].fd = dup(files[ids[i]]);
    }
    Cube__VmmStart start = CUBE__VMM_START__INIT;
    start.cpus = start.memory_mb = 1;
    start.state = (ProtobufCBinaryData){packed.size, (uint8_t *)packed.data};
    start.memory_layers = list;
    start.n_memory_layers = count;
    struct machine *machine = bare_machine();
    auto_message Cube__VmmState *state = snapshot_open(machine, machine->vm.memory, &start, NULL);
    /* It closes only those that it used, and nothing has been opened since. */
    for (size_t i = 0; i < count; i++)
        close(layers[i].fd);
    if (state)
        add_devices(machine);
    struct error err;
    if (state && snapshot_restore(machine, state, set, &err))
        return machine;
    free_machine(machine);
    return NULL;
}

struct snapshot_plan {
    struct {
        uint8_t page, how;
    } writes[3];
    uint8_t stored; /* how many of its layers the node still has */
    uint8_t writes_disk;
    uint32_t working_set[4];
};

static Cube__VmmSaved *change_and_save(struct machine *machine, struct snapshot_plan plan, int fd)
{
    for (size_t i = 0; i < ARRAY_SIZE(plan.writes); i++) {
        uint64_t address = (uint64_t)plan.writes[i].page * PAGE;
        uint8_t how = plan.writes[i].how;
        size_t size = MIN((how / 2 % 32) * (size_t)PAGE, MIB - address);
        memset(guest_memory_at(machine->vm.memory, address, size, GUEST_WRITE), how % 2, size);
    }
    if (plan.writes_disk)
        require(
            disk_write(machine->disk, &(struct iovec){machine->vm.memory->host, PAGE}, 1, 0, NULL));
    Cube__VmmSave request = CUBE__VMM_SAVE__INIT;
    request.memory_layer = MEMORY_LAYERS;
    request.stored_memory_layers = (uint64_t[]){0, 1};
    request.n_stored_memory_layers = plan.stored % (MEMORY_LAYERS + 1);
    Cube__VmmSaved *saved = snapshot_save(machine, &request, empty_file(), fd, NULL);
    require(saved);
    return saved;
}

/* A machine that is restored, changed and saved is restored again with the same memory. */
static bool run_snapshot(struct input input)
{
    struct snapshot_plan plan;
    input_take(&input, &plan, sizeof(plan));
    int files[] = {numbered_file(100, MEMORY_LAYER_PAGES), numbered_file(200, MEMORY_LAYER_PAGES),
                   empty_file()};
    Cube__VmmWorkingSet set = CUBE__VMM_WORKING_SET__INIT;
    set.read = plan.working_set;
    set.written = plan.working_set + 2;
    set.n_read = set.n_written = 2;
    struct machine *machine = restore(input, (uint64_t[]){0, 1}, MEMORY_LAYERS, files, &set);
    bool restored = machine;
    if (restored) {
        auto_message Cube__VmmSaved *saved = change_and_save(machine, plan, files[MEMORY_LAYERS]);
        struct machine *copy = restore((struct input){saved->state.data, saved->state.len},
                                       saved->memory_layers, saved->n_memory_layers, files, NULL);
        require(copy && memcmp(copy->vm.memory->host, machine->vm.memory->host, MIB) == 0);
        free_machine(copy);
        free_machine(machine);
    }
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        close(files[i]);
    return restored;
}

static void seed_snapshot(void)
{
    struct snapshot_plan plan = {{{2, 5}, {64, 62}, {21, 3}}, MEMORY_LAYERS, 1, {0, 2, 20, 1}};
    struct machine *machine = bare_machine();
    add_devices(machine);
    auto_close int unused = empty_file();
    auto_message Cube__VmmSaved *saved = change_and_save(machine, plan, unused);
    free_machine(machine);

    struct image_layer layers[] = {{0, MEMORY_LAYER_PAGES}, {1, MEMORY_LAYER_PAGES}};
    struct image_extent extents[] = {{0, 8, 0, 0}, {20, 3, 1, 1}, {250, 4, 1, 4}};
    auto_message Cube__VmmState *blank =
        message_unpack(&cube__vmm_state__descriptor, saved->state.data, saved->state.len);
    Cube__VmmState state = *blank;
    state.memory_layers = (ProtobufCBinaryData){sizeof(layers), (uint8_t *)layers};
    state.memory_extents = (ProtobufCBinaryData){sizeof(extents), (uint8_t *)extents};
    seed_add_value(plan);
    seed_add_message(&state);
    seed_end(true);
}

struct layer_plan {
    uint8_t slots, extents;
    uint8_t damage, damage_at; /* XORed into a byte this far from the end of the file */
};

/* Writes a layer with a true checksum and any index, and does to the model what that index says. */
static int make_layer(struct input *input, uint32_t first, uint32_t model[DISK_BLOCKS])
{
    struct layer_plan plan;
    struct layer_extent extents[EXTENTS_MAX];
    input_take(input, &plan, sizeof(plan));
    struct layer_index index = {.disk_size = DISK_BLOCKS * DISK_BLOCK_SIZE,
                                .slot_count = plan.slots % DISK_BLOCKS,
                                .extents = extents,
                                .extent_count = plan.extents % EXTENTS_MAX};
    input_take(input, extents, index.extent_count * sizeof(*extents));
    int fd = numbered_file(first, index.slot_count);
    require(layer_index_write(&index, fd, NULL));
    uint64_t described = (uint64_t)lseek(fd, 0, SEEK_END) - index.slot_count * DISK_BLOCK_SIZE;
    uint64_t at = index.slot_count * DISK_BLOCK_SIZE + described - 1 - plan.damage_at % described;
    uint8_t byte;
    require(file_read_at(fd, &byte, 1, at));
    require(file_write_at(fd, &(uint8_t){byte ^ plan.damage}, 1, at));

    for (const struct layer_extent *run = extents; run < extents + index.extent_count; run++)
        for (uint64_t i = 0; i < run->count && run->block + i < DISK_BLOCKS; i++)
            model[run->block + i] = run->slot == LAYER_NO_SLOT ? 0 : first + run->slot + i;
    return fd;
}

static void require_content(struct disk *disk, const uint32_t model[DISK_BLOCKS])
{
    static uint32_t blocks[DISK_BLOCKS][PAGE / sizeof(uint32_t)];
    require(disk_read(disk, &(struct iovec){blocks, sizeof(blocks)}, 1, 0, NULL));
    for (size_t i = 0; i < DISK_BLOCKS; i++)
        require(blocks[i][0] == model[i]);
}

/* A chain that opens reads as its indexes say, and so does the layer that it merges into. */
static bool run_disk(struct input input)
{
    uint32_t model[DISK_BLOCKS] = {0};
    int layers[DISK_LAYERS_MAX], copies[DISK_LAYERS_MAX];
    uint32_t count = 0;
    do {
        layers[count] = make_layer(&input, 100 * (count + 1), model);
        copies[count] = dup(layers[count]);
    } while (++count < DISK_LAYERS_MAX && input.size > 0);

    struct disk *disk = disk_open(0, copies, count, empty_file(), NULL);
    auto_close int merged = empty_file();
    bool opened = disk;
    require(disk_merge(0, layers, count, merged, NULL) == opened);
    if (opened) {
        require_content(disk, model);
        disk_close(disk);
        require((disk = disk_open(0, &(int){take_fd(&merged)}, 1, empty_file(), NULL)));
        require_content(disk, model);
        disk_close(disk);
    }
    while (count > 0)
        close(layers[--count]);
    return opened;
}

static void seed_disk(void)
{
    for (int damage = 0; damage < 2; damage++) {
        seed_add_value((struct layer_plan){.slots = 6, .extents = 2});
        seed_add_value((struct layer_extent[]){{0, 4, 2}, {9, 2, 0}});
        seed_add_value((struct layer_plan){.slots = 1, .extents = 2, .damage = damage});
        seed_add_value((struct layer_extent[]){{1, 2, LAYER_NO_SLOT}, {10, 1, 0}});
        seed_end(!damage);
    }
}

const struct fuzz_target machine_targets[] = {
    {"kernel", "hypervisor/boot/linux.c", run_kernel, seed_kernel},
    {"snapshot", "hypervisor/machine/snapshot.c hypervisor/memory/image.c", run_snapshot,
     seed_snapshot},
    {"disk-layer", "hypervisor/disk/layer.c hypervisor/disk/map.c", run_disk, seed_disk},
    {0},
};

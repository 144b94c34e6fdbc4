/* The files that a VMM opens: a kernel, a snapshot and layers of a disk. */
#include <elf.h>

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

static const struct kvm_cpuid_entry2 host_leaves[] = {{.function = 0, .eax = 7},
                                                      {.function = 1, .ecx = 1, .edx = 1}};

/* Changes some pages, saves them on top of the image, and maps the result elsewhere. */
static void require_saves(struct memory_image *image, struct guest_memory *memory, const int *files,
                          struct input writes)
{
    auto_close int newest = empty_file();
    while (writes.size > 0) {
        uint64_t address = (uint64_t)input_byte(&writes) * PAGE;
        uint8_t how = input_byte(&writes);
        size_t size = MIN((how / 2 % 32) * (size_t)PAGE, memory->size - address);
        memset(guest_memory_at(memory, address, size, GUEST_WRITE), how % 2, size);
    }
    require(memory_image_save(image, memory, MEMORY_LAYERS, newest, NULL));
    int fds[IMAGE_LAYERS_MAX];
    for (size_t i = 0; i < image->layer_count; i++)
        fds[i] = image->layers[i].id < MEMORY_LAYERS ? files[image->layers[i].id] : newest;
    struct guest_memory *copy = guest_memory_new(memory->size, NULL);
    require(memory_image_map(image, fds, copy, NULL));
    require(memcmp(copy->host, memory->host, memory->size) == 0);
    guest_memory_free(copy);
}

/* The half of a restore that needs no KVM. */
static bool run_snapshot(struct input input)
{
    struct input writes = input_cut(&input, 6);
    int files[MEMORY_LAYERS];
    Cube__VmmLayer layers[MEMORY_LAYERS] = {0}, *list[MEMORY_LAYERS];
    for (uint32_t i = 0; i < MEMORY_LAYERS; i++) {
        files[i] = numbered_file(100 * (i + 1), MEMORY_LAYER_PAGES);
        list[i] = &layers[i];
        layers[i].id = i;
        layers[i].fd = dup(files[i]);
    }
    Cube__VmmStart start = CUBE__VMM_START__INIT;
    start.cpus = start.memory_mb = 1;
    start.state = (ProtobufCBinaryData){input.size, (uint8_t *)input.data};
    start.memory_layers = list;
    start.n_memory_layers = MEMORY_LAYERS;
    auto_free struct machine *machine = xnew(struct machine);
    machine->cpuid.count = ARRAY_SIZE(host_leaves);
    memcpy(machine->cpuid.entries, host_leaves, sizeof(host_leaves));
    struct guest_memory *memory = guest_memory_new(MIB, NULL);

    auto_message Cube__VmmState *state = snapshot_open(machine, memory, &start, NULL);
    /* It closes only those that it used, and nothing has been opened since. */
    for (size_t i = 0; i < MEMORY_LAYERS; i++)
        close(layers[i].fd);
    if (state)
        require_saves(&machine->image, memory, files, writes);
    for (size_t i = 0; i < MEMORY_LAYERS; i++)
        close(files[i]);
    free(machine->image.extents);
    guest_memory_free(memory);
    return state;
}

static void seed_snapshot(void)
{
    struct image_layer layers[] = {{0, MEMORY_LAYER_PAGES}, {1, MEMORY_LAYER_PAGES}};
    struct image_extent extents[] = {{0, 8, 0, 0}, {20, 3, 1, 1}, {250, 4, 1, 4}};
    Cube__VmmVcpu vcpu = CUBE__VMM_VCPU__INIT, *vcpus[] = {&vcpu};
    Cube__VmmState state = CUBE__VMM_STATE__INIT;
    state.version = SNAPSHOT_VERSION;
    state.memory_mb = 1;
    state.vcpus = vcpus;
    state.n_vcpus = 1;
    state.cpuid = (ProtobufCBinaryData){sizeof(host_leaves), (uint8_t *)host_leaves};
    state.memory_layers = (ProtobufCBinaryData){sizeof(layers), (uint8_t *)layers};
    state.memory_extents = (ProtobufCBinaryData){sizeof(extents), (uint8_t *)extents};
    seed_add_literal("\2\5\x40\x3e\x15\3");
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
    require(disk_merge(layers, count, merged, NULL) == opened);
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

#include "hypervisor/machine/board.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "hypervisor/boot/layout.h"
#include "hypervisor/machine/serial.h"
#include "hypervisor/virtio/devices.h"

#define IMAGE_ALIGNMENT (2 * MIB)
#define IMAGE_SIZE_MAX (128 * GIB)

enum {
    LINE_BLOCK = SERIAL_LINE + 1,
    LINE_VSOCK,
    LINE_NET,
    LINE_RNG,
    LINE_PMEM, /* shared: they interrupt only to end a flush */
    LINE_BALLOON,
};

/* The disk, vsock and the network. Each shortcut waits for a grace period in the kernel when it is
 * set up, so the idle devices go without. */
enum {
    BUSY_FIRST = 1,
    BUSY_COUNT = 3
};

/* Every guest has the same one, as it has the same address: each is alone on its link. */
static const uint8_t guest_mac[VIRTIO_MAC_SIZE] = {0x02, 'c', 'u', 'b', 'e', 0x01};

static uint64_t window_of(size_t index)
{
    return LAYOUT_DEVICES + index * DEVICE_WINDOW_SIZE;
}

static bool map_windows(struct board *board, struct error *err)
{
    size_t size = (size_t)BUSY_COUNT * DEVICE_WINDOW_SIZE;
    board->windows = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (board->windows == MAP_FAILED)
        return error_from_errno(err, "map the devices' registers");
    return vm_map_read_only(board->vm, window_of(BUSY_FIRST), board->windows, size, err);
}

bool board_map_images(struct board *board, struct vm *vm, const Cube__VmmStart *start,
                      struct error *err)
{
    board->vm = vm;
    if (!map_windows(board, err))
        return false;
    if (start->n_images > BOARD_IMAGES_MAX)
        return error_set(err, ERROR_INVALID, "a microVM takes at most %d images, not %zu",
                         BOARD_IMAGES_MAX, start->n_images);
    for (size_t i = 0; i < start->n_images; i++) {
        struct stat status;
        if (fstat(start->images[i], &status) < 0)
            return error_from_errno(err, "read image %zu", i);
        if (status.st_size == 0 || (uint64_t)status.st_size > IMAGE_SIZE_MAX)
            return error_set(err, ERROR_INVALID, "image %zu is empty or over %lu GiB", i,
                             IMAGE_SIZE_MAX / GIB);
        board->image_sizes[board->image_count++] = (uint64_t)status.st_size;
        board->images_size += roundup((uint64_t)status.st_size, IMAGE_ALIGNMENT);
    }
    if (board->image_count == 0)
        return true;

    /* The padding after each file reads as zeros. */
    board->images = mmap(NULL, board->images_size, PROT_READ,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (board->images == MAP_FAILED)
        return error_from_errno(err, "map the images");
    uint8_t *next = board->images;
    for (size_t i = 0; i < board->image_count; i++) {
        auto_close int fd = start->images[i];
        if (mmap(next, board->image_sizes[i], PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0) ==
            MAP_FAILED)
            return error_from_errno(err, "map image %zu", i);
        next += roundup(board->image_sizes[i], IMAGE_ALIGNMENT);
    }
    board->images_address = roundup(guest_memory_end(vm->memory), GIB);
    return vm_map_read_only(vm, board->images_address, board->images, board->images_size, err);
}

static void interrupt(void *vm, uint32_t line)
{
    vm_interrupt(vm, line);
}

/* The wiring of the next device. */
static struct device_wiring *wire(struct board *board, struct device_wiring *wiring, uint32_t line)
{
    board->lines[board->device_count] = line;
    *wiring = (struct device_wiring){
        .memory = board->vm->memory, .interrupt = interrupt, .context = board->vm, .line = line};
    return wiring;
}

static bool add(struct board *board, struct device *device)
{
    if (device)
        board->devices[board->device_count++] = device;
    return device != NULL;
}

/* With these a vCPU never leaves the kernel for a request or an interrupt. */
static bool add_shortcuts(struct board *board, struct error *err)
{
    auto_close int unheard = eventfd(0, EFD_CLOEXEC);
    if (unheard < 0)
        return error_from_errno(err, "make an eventfd");
    for (size_t i = 0; i < BUSY_COUNT; i++) {
        struct device *device = board->devices[BUSY_FIRST + i];
        struct device_shortcuts to =
            device->ops->expose(device, board->windows + i * DEVICE_WINDOW_SIZE);
        uint64_t window = window_of(BUSY_FIRST + i);
        if (!vm_add_doorbell(board->vm, window + to.doorbell_offset, NULL, to.doorbell, err) ||
            !vm_add_doorbell(board->vm, window + to.receipt_offset, &to.receipt, unheard, err))
            return false;
    }
    return true;
}

bool board_add_devices(struct board *board, const Cube__VmmStart *start, struct disk *disk,
                       struct error *err)
{
    struct device_wiring wiring;
    int tap = start->tap ? start->tap : -1;
    if (!add(board, serial_new(wire(board, &wiring, SERIAL_LINE), STDOUT_FILENO)) ||
        !add(board, virtio_blk_new(wire(board, &wiring, LINE_BLOCK), disk, err)) ||
        !add(board, virtio_vsock_new(wire(board, &wiring, LINE_VSOCK), start->vsock, err)) ||
        !add(board, virtio_net_new(wire(board, &wiring, LINE_NET), tap, guest_mac, err)) ||
        !add(board, virtio_rng_new(wire(board, &wiring, LINE_RNG), err)))
        return false;
    uint64_t address = board->images_address;
    for (size_t i = 0; i < board->image_count; i++) {
        uint64_t size = roundup(board->image_sizes[i], IMAGE_ALIGNMENT);
        if (!add(board, virtio_pmem_new(wire(board, &wiring, LINE_PMEM), address, size, err)))
            return false;
        address += size;
    }
    return add(board, virtio_balloon_new(wire(board, &wiring, LINE_BALLOON), err)) &&
           add_shortcuts(board, err);
}

char *board_kernel_arguments(const struct board *board)
{
    char *text = xstrdup("console=ttyS0 reboot=t panic=-1");
    for (size_t i = 1; i < board->device_count; i++) {
        auto_free char *before = text;
        text = xasprintf("%s virtio_mmio.device=4K@%#lx:%u", before, window_of(i), board->lines[i]);
    }
    return text;
}

static void touch(struct device *device, uint32_t offset, uint8_t *data, uint32_t size, bool write)
{
    if (write)
        device->ops->write(device, offset, data, size);
    else
        device->ops->read(device, offset, data, size);
}

void board_port(void *context, uint16_t port, uint8_t *data, uint32_t size, bool write)
{
    struct board *board = context;
    if (port >= SERIAL_PORT && port < SERIAL_PORT + SERIAL_PORT_COUNT)
        touch(board->devices[0], port - SERIAL_PORT, data, size, write);
    else if (!write)
        memset(data, 0xff, size);
}

void board_memory(void *context, uint64_t address, uint8_t *data, uint32_t size, bool write)
{
    struct board *board = context;
    if (size > 0 && address >= window_of(1) && address < window_of(board->device_count))
        touch(board->devices[(address - LAYOUT_DEVICES) / DEVICE_WINDOW_SIZE],
              address % DEVICE_WINDOW_SIZE, data, size, write);
}

void board_pause(struct board *board)
{
    for (size_t i = 0; i < board->device_count; i++)
        board->devices[i]->ops->pause(board->devices[i]);
}

void board_resume(struct board *board)
{
    for (size_t i = 0; i < board->device_count; i++)
        board->devices[i]->ops->resume(board->devices[i]);
}

void board_save(struct board *board, Cube__VmmState *state)
{
    state->n_image_sizes = board->image_count;
    state->image_sizes = xmemdup(board->image_sizes, sizeof(board->image_sizes));
    state->n_devices = board->device_count;
    state->devices = xcalloc(board->device_count, sizeof(*state->devices));
    for (size_t i = 0; i < board->device_count; i++)
        state->devices[i].data =
            board->devices[i]->ops->save(board->devices[i], &state->devices[i].len);
}

bool board_restore(struct board *board, const Cube__VmmState *state, struct error *err)
{
    /* A guest from before there was a balloon does not know of it, and leaves it alone. */
    if (state->n_devices > board->device_count || state->n_devices < board->device_count - 1 ||
        state->n_image_sizes != board->image_count)
        return error_set(err, ERROR_CORRUPT, "the snapshot is of a machine with other devices");
    for (size_t i = 0; i < board->image_count; i++) {
        if (state->image_sizes[i] != board->image_sizes[i])
            return error_set(err, ERROR_CORRUPT, "image %zu is not the snapshot's", i);
    }
    for (size_t i = 0; i < state->n_devices; i++) {
        struct device *device = board->devices[i];
        if (!device->ops->restore(device, state->devices[i].data, state->devices[i].len, err))
            return error_prefix(err, "restore device %zu", i);
    }
    return true;
}

/* The devices of a machine, and where each answers. Every machine has the same ones, in the same
 * order, followed by a pmem device for each image, and the balloon. */
#pragma once

#include "hypervisor/disk/disk.h"
#include "hypervisor/kvm/vm.h"
#include "hypervisor/machine/device.h"

enum {
    /* Each takes 36 of the 2,048 bytes of the kernel's command line. */
    BOARD_IMAGES_MAX = 32,
    BOARD_DEVICES_MAX = 6 + BOARD_IMAGES_MAX,
};

struct board {
    struct vm *vm;
    /* The first is the console. */
    struct device *devices[BOARD_DEVICES_MAX];
    uint32_t lines[BOARD_DEVICES_MAX];
    size_t device_count;
    /* The registers of the busy devices, which the guest reads as memory. */
    uint8_t *windows;
    /* The images lie one after another, above RAM. */
    uint8_t *images;
    uint64_t images_address, images_size;
    uint64_t image_sizes[BOARD_IMAGES_MAX];
    size_t image_count;
};

/* Maps the images into the VM and closes their files, and maps the windows. Best done before the VM
 * has interrupts. */
bool board_map_images(struct board *board, struct vm *vm, const Cube__VmmStart *start,
                      struct error *err);
/* Makes the devices, paused. */
bool board_add_devices(struct board *board, const Cube__VmmStart *start, struct disk *disk,
                       struct error *err);
/* What tells Linux of the devices, on the heap. */
char *board_kernel_arguments(const struct board *board);

/* As struct vcpu_handlers wants them. Where nothing answers, writes are lost. */
void board_port(void *board, uint16_t port, uint8_t *data, uint32_t size, bool write);
void board_memory(void *board, uint64_t address, uint8_t *data, uint32_t size, bool write);

/* These are for when no vCPU runs. */
void board_pause(struct board *board);
void board_resume(struct board *board);
void board_save(struct board *board, Cube__VmmState *state);
bool board_restore(struct board *board, const Cube__VmmState *state, struct error *err);

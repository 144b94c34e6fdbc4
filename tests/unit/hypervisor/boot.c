#include <asm/bootparam.h>
#include <criterion/criterion.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "hypervisor/boot/layout.h"
#include "hypervisor/boot/linux.h"
#include "hypervisor/machine/serial.h"

struct kernel {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    char code[8];
};

static const struct kernel good_kernel = {
    .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
               .e_machine = EM_X86_64,
               .e_entry = 16 * MIB,
               .e_phoff = offsetof(struct kernel, segment),
               .e_phentsize = sizeof(Elf64_Phdr),
               .e_phnum = 1},
    .segment = {.p_type = PT_LOAD,
                .p_offset = offsetof(struct kernel, code),
                .p_paddr = 16 * MIB,
                .p_filesz = 8,
                .p_memsz = 4096},
    .code = "a kernel",
};

static struct error err;

static bool load(struct guest_memory *memory, const struct kernel *kernel, off_t initrd_size)
{
    auto_close int file = memfd_create("kernel", 0);
    auto_close int initrd = memfd_create("initrd", 0);
    cr_assert(file_write_all(file, kernel, sizeof(*kernel)) && ftruncate(initrd, initrd_size) == 0);
    uint64_t entry;
    return linux_load(memory, &(struct linux_boot){file, initrd, "quiet", 64}, &entry, &err);
}

static uint8_t sum(const uint8_t *bytes, size_t size)
{
    uint8_t total = 0;
    while (size > 0)
        total += bytes[--size];
    return total;
}

Test(boot, the_kernel_is_told_of_all_ram_and_every_cpu)
{
    struct guest_memory *memory = guest_memory_new(4 * GIB, &err);
    cr_assert(load(memory, &good_kernel, 5000), "%s", err.message);
    cr_assert_eq(memcmp(memory->host + 16 * MIB, "a kernel", 8), 0);

    const struct boot_params *params = (void *)(memory->host + LAYOUT_BOOT_PARAMS);
    cr_assert_str_eq((char *)memory->host + params->hdr.cmd_line_ptr, "quiet");
    cr_assert_eq(params->hdr.ramdisk_image, GIB - 8192);
    cr_assert_eq(params->e820_entries, 3);
    cr_assert_eq(params->e820_table[1].addr + params->e820_table[1].size, 3 * GIB);
    cr_assert(params->e820_table[2].addr == 4 * GIB && params->e820_table[2].size == GIB);

    const uint8_t *pointer = memory->host + LAYOUT_MP_TABLE, *table = pointer + 16;
    size_t length = table[4] | table[5] << 8;
    cr_assert_eq(length, 44 + 64 * 20 + (2 + LAYOUT_INTERRUPT_LINES + 2) * 8);
    cr_assert(sum(pointer, 16) == 0 && sum(table, length) == 0);
    guest_memory_free(memory);
}

Test(boot, what_does_not_fit_is_refused)
{
    struct guest_memory *memory = guest_memory_new(17 * MIB, &err);
    cr_assert_not(load(memory, &good_kernel, MIB));
    cr_assert(strstr(err.message, "initrd does not fit"), "%s", err.message);
    struct kernel large = good_kernel;
    large.segment.p_memsz = 2 * MIB;
    cr_assert_not(load(memory, &large, 0));
    cr_assert(strstr(err.message, "kernel does not fit"), "%s", err.message);
    guest_memory_free(memory);
}

Test(boot, a_damaged_kernel_is_loaded_or_refused_with_a_cause)
{
    struct guest_memory *memory = guest_memory_new(32 * MIB, &err);
    unsigned seed = 1, refused = 0;
    for (int i = 0; i < 2000; i++) {
        struct kernel kernel = good_kernel;
        ((char *)&kernel)[rand_r(&seed) % sizeof(kernel)] = (char)rand_r(&seed);
        err.message[0] = '\0';
        if (load(memory, &kernel, 0))
            continue;
        refused++;
        cr_assert(strstr(err.message, "kernel") || strstr(err.message, "initrd"), "%s",
                  err.message);
    }
    cr_assert_gt(refused, 500);
    guest_memory_free(memory);
}

static void count_interrupt(void *count, uint32_t line)
{
    *(int *)count += line == SERIAL_LINE;
}

Test(serial, a_restored_port_interrupts_for_each_byte_and_its_output_is_bounded)
{
    int interrupts = 0;
    auto_fclose FILE *file = tmpfile();
    cr_assert_eq(fcntl(fileno(file), F_SETFL, O_APPEND), 0);
    struct device_wiring wiring = {NULL, count_interrupt, &interrupts, SERIAL_LINE};
    struct device *first = serial_new(&wiring, fileno(file));
    first->ops->write(first, 1, "\x02", 1);
    size_t size;
    auto_free uint8_t *state = first->ops->save(first, &size);
    first->ops->free(first);

    struct device *port = serial_new(&wiring, fileno(file));
    cr_assert(port->ops->restore(port, state, size, &err));
    for (int i = 0; i < SERIAL_OUTPUT_MAX + 4096; i++)
        port->ops->write(port, 0, "x", 1);
    cr_assert_eq(interrupts, 1 + SERIAL_OUTPUT_MAX + 4096);
    off_t kept = lseek(fileno(file), 0, SEEK_END);
    cr_assert(kept > 0 && kept <= 4096, "%ld bytes", kept);
    port->ops->free(port);
}

#include "hypervisor/boot/linux.h"

#include <asm/bootparam.h>
#include <asm/processor-flags.h>
#include <elf.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/file.h"
#include "hypervisor/boot/layout.h"
#include "hypervisor/boot/mptable.h"

/* The first page tables map this much, so the kernel and its initrd must lie below it. */
#define MAPPED_AT_ENTRY GIB

enum {
    E820_TYPE_RAM = 1,
    EFER_LONG_MODE_ENABLED = 1 << 8,
    EFER_LONG_MODE_ACTIVE = 1 << 10,
    PAGE_PRESENT_WRITABLE = 0x3,
    PAGE_LARGE = 0x80,
    SELECTOR_CODE = 0x10,
    SELECTOR_DATA = 0x18,
};

static const uint64_t gdt[] = {0, 0, 0x00af9b000000ffff, 0x00cf93000000ffff};

/* RAM is at least 1 MiB, so the fixed addresses are always there. */
static void put(struct guest_memory *memory, uint64_t address, const void *data, size_t size)
{
    memcpy(guest_memory_at(memory, address, size, GUEST_WRITE), data, size);
}

static bool load_segment(struct guest_memory *memory, int kernel, const Elf64_Phdr *segment,
                         struct error *err)
{
    if (segment->p_filesz > segment->p_memsz || segment->p_paddr < LAYOUT_HIGH_RAM)
        return error_set(err, ERROR_INVALID, "the kernel has a malformed segment");
    uint8_t *target = guest_memory_at(memory, segment->p_paddr, segment->p_memsz, GUEST_WRITE);
    if (!target || segment->p_paddr + segment->p_memsz > MAPPED_AT_ENTRY)
        return error_set(err, ERROR_INVALID, "the kernel does not fit in %lu MiB of memory",
                         memory->size / MIB);
    return file_read_at(kernel, target, segment->p_filesz, segment->p_offset) ||
           error_from_errno(err, "read the kernel");
}

static bool load_kernel(struct guest_memory *memory, int kernel, uint64_t *entry, uint64_t *end,
                        struct error *err)
{
    Elf64_Ehdr header;
    if (!file_read_at(kernel, &header, sizeof(header), 0) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_machine != EM_X86_64 || header.e_phentsize != sizeof(Elf64_Phdr))
        return error_set(err, ERROR_INVALID, "the kernel is not an x86-64 ELF file (vmlinux)");
    bool entry_loaded = false;
    for (size_t i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment;
        if (!file_read_at(kernel, &segment, sizeof(segment), header.e_phoff + i * sizeof(segment)))
            return error_from_errno(err, "read the kernel");
        if (segment.p_type != PT_LOAD)
            continue;
        if (!load_segment(memory, kernel, &segment, err))
            return false;
        *end = MAX(*end, segment.p_paddr + segment.p_memsz);
        entry_loaded |= header.e_entry - segment.p_paddr < segment.p_filesz;
    }
    *entry = header.e_entry;
    return entry_loaded ||
           error_set(err, ERROR_INVALID, "the kernel's entry point is outside its segments");
}

static bool load_initrd(struct guest_memory *memory, int initrd, uint64_t kernel_end,
                        struct setup_header *header, struct error *err)
{
    struct stat status;
    if (fstat(initrd, &status) < 0)
        return error_from_errno(err, "read the initrd");
    uint64_t size = (uint64_t)status.st_size, top = MIN(memory->size, MAPPED_AT_ENTRY);
    if (size + GUEST_PAGE_SIZE > top - kernel_end)
        return error_set(err, ERROR_INVALID, "the initrd does not fit in %lu MiB of memory",
                         memory->size / MIB);
    uint64_t address = (top - size) & ~(GUEST_PAGE_SIZE - 1);
    header->ramdisk_image = (uint32_t)address;
    header->ramdisk_size = (uint32_t)size;
    return file_read_at(initrd, guest_memory_at(memory, address, size, GUEST_WRITE), size, 0) ||
           error_from_errno(err, "read the initrd");
}

static void add_ram(struct boot_params *params, uint64_t start, uint64_t end)
{
    if (end > start)
        params->e820_table[params->e820_entries++] =
            (struct boot_e820_entry){.addr = start, .size = end - start, .type = E820_TYPE_RAM};
}

static void write_page_tables(struct guest_memory *memory)
{
    uint64_t(*tables)[512] =
        guest_memory_at(memory, LAYOUT_PAGE_TABLES, 3 * GUEST_PAGE_SIZE, GUEST_WRITE);
    tables[0][0] = (LAYOUT_PAGE_TABLES + GUEST_PAGE_SIZE) | PAGE_PRESENT_WRITABLE;
    tables[1][0] = (LAYOUT_PAGE_TABLES + 2 * GUEST_PAGE_SIZE) | PAGE_PRESENT_WRITABLE;
    for (uint64_t i = 0; i < 512; i++)
        tables[2][i] = i * 2 * MIB | PAGE_PRESENT_WRITABLE | PAGE_LARGE;
}

bool linux_load(struct guest_memory *memory, const struct linux_boot *boot, uint64_t *entry,
                struct error *err)
{
    size_t line_size = strlen(boot->command_line) + 1;
    if (line_size > LINUX_COMMAND_LINE_SIZE)
        return error_set(err, ERROR_INVALID, "the kernel's command line is over %d bytes",
                         LINUX_COMMAND_LINE_SIZE - 1);
    struct boot_params params = {
        .hdr = {.boot_flag = 0xaa55,
                .header = 0x53726448, /* "HdrS" */
                .version = 0x20f,
                .type_of_loader = 0xff,
                .cmd_line_ptr = LAYOUT_COMMAND_LINE},
    };
    uint64_t kernel_end = 0;
    if (!load_kernel(memory, boot->kernel, entry, &kernel_end, err) ||
        (boot->initrd >= 0 && !load_initrd(memory, boot->initrd, kernel_end, &params.hdr, err)))
        return false;
    add_ram(&params, 0, LAYOUT_LOW_RAM_END);
    add_ram(&params, LAYOUT_HIGH_RAM, MIN(memory->size, GUEST_HOLE_START));
    add_ram(&params, GUEST_HOLE_END, guest_memory_end(memory));

    put(memory, LAYOUT_BOOT_PARAMS, &params, sizeof(params));
    put(memory, LAYOUT_COMMAND_LINE, boot->command_line, line_size);
    put(memory, LAYOUT_GDT, gdt, sizeof(gdt));
    write_page_tables(memory);
    mptable_write(memory, boot->cpus);
    return true;
}

void linux_entry_state(uint64_t entry, struct kvm_regs *general, struct kvm_sregs *special)
{
    *general = (struct kvm_regs){
        .rip = entry,
        .rsi = LAYOUT_BOOT_PARAMS,
        .rsp = LAYOUT_BOOT_STACK,
        .rflags = X86_EFLAGS_FIXED,
    };
    struct kvm_segment flat = {.limit = UINT32_MAX, .present = 1, .s = 1, .g = 1};
    struct kvm_segment code = flat, data = flat;
    code.selector = SELECTOR_CODE;
    code.type = 0xb;
    code.l = 1;
    data.selector = SELECTOR_DATA;
    data.type = 0x3;
    data.db = 1;
    special->cs = code;
    special->ds = special->es = special->fs = special->gs = special->ss = data;
    special->tr.type = 0xb; /* VMX wants a busy 64-bit TSS in long mode */
    special->gdt = (struct kvm_dtable){.base = LAYOUT_GDT, .limit = sizeof(gdt) - 1};
    special->idt = (struct kvm_dtable){0};
    special->cr0 = X86_CR0_PE | X86_CR0_ET | X86_CR0_NE | X86_CR0_PG;
    special->cr3 = LAYOUT_PAGE_TABLES;
    special->cr4 = X86_CR4_PAE;
    special->efer = EFER_LONG_MODE_ENABLED | EFER_LONG_MODE_ACTIVE;
}

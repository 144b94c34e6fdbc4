/* Where things are in the guest's physical address space. Snapshots depend on these. */
#pragma once

#include "hypervisor/memory/guest.h"

enum {
    LAYOUT_GDT = 0x500,
    LAYOUT_BOOT_PARAMS = 0x7000,
    LAYOUT_BOOT_STACK = 0x8ff0,
    LAYOUT_PAGE_TABLES = 0x9000, /* three pages */
    LAYOUT_COMMAND_LINE = 0x20000,
    LAYOUT_MP_TABLE = 0xf0000,
    LAYOUT_LOW_RAM_END = 0x9fc00,
    LAYOUT_HIGH_RAM = 0x100000,
};

#define LAYOUT_DEVICES 0xd0000000UL
#define LAYOUT_IO_APIC 0xfec00000UL
#define LAYOUT_LOCAL_APIC 0xfee00000UL
#define LAYOUT_TSS 0xfffbd000UL

enum {
    LAYOUT_INTERRUPT_LINES = 24
};

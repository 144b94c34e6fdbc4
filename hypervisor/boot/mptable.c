#include "hypervisor/boot/mptable.h"

#include <string.h>

#include "hypervisor/boot/layout.h"

enum {
    REVISION = 4,
    TABLE_ROOM = 8192
};

enum entry_type {
    ENTRY_PROCESSOR,
    ENTRY_BUS,
    ENTRY_IO_APIC,
    ENTRY_IO_INTERRUPT,
    ENTRY_LOCAL_INTERRUPT
};

enum {
    FLAG_ENABLED = 1,
    FLAG_BOOTS = 2,
    KIND_VECTORED = 0,
    KIND_NMI = 1,
    KIND_EXTERNAL = 3,
    EVERY_APIC = 0xff
};

struct floating_pointer {
    char signature[4];
    uint32_t table;
    uint8_t paragraphs, revision, checksum, features[5];
};

struct table_header {
    char signature[4];
    uint16_t length;
    uint8_t revision, checksum;
    char maker[8], product[12];
    uint32_t maker_table;
    uint16_t maker_table_size, entry_count;
    uint32_t local_apic, extension;
};

struct processor_entry {
    uint8_t type, apic_id, apic_version, flags;
    uint32_t signature, features, reserved[2];
};

struct bus_entry {
    uint8_t type, id;
    char name[6];
};

struct io_apic_entry {
    uint8_t type, id, version, flags;
    uint32_t address;
};

struct interrupt_entry {
    uint8_t type, kind;
    uint16_t flags; /* zero: as the bus has it, which for ISA is a rising edge */
    uint8_t bus, line, apic_id, pin;
};

static void append(struct table_header *table, const void *entry, size_t size)
{
    memcpy((uint8_t *)table + table->length, entry, size);
    table->length += (uint16_t)size;
    table->entry_count++;
}

#define APPEND(table, type, ...) append(table, &(struct type){__VA_ARGS__}, sizeof(struct type))

static uint8_t checksum(const void *data, size_t size)
{
    uint8_t sum = 0;
    for (size_t i = 0; i < size; i++)
        sum -= ((const uint8_t *)data)[i];
    return sum;
}

void mptable_write(struct guest_memory *memory, uint32_t cpus)
{
    struct floating_pointer *pointer =
        guest_memory_at(memory, LAYOUT_MP_TABLE, TABLE_ROOM, GUEST_WRITE);
    *pointer = (struct floating_pointer){
        .signature = "_MP_",
        .table = LAYOUT_MP_TABLE + sizeof(*pointer),
        .paragraphs = 1,
        .revision = REVISION,
    };
    pointer->checksum = checksum(pointer, sizeof(*pointer));

    struct table_header *table = (struct table_header *)(pointer + 1);
    *table = (struct table_header){
        .signature = "PCMP",
        .length = sizeof(*table),
        .revision = REVISION,
        .maker = "CUBICLE ",
        .product = "MICROVM     ",
        .local_apic = LAYOUT_LOCAL_APIC,
    };
    uint8_t io_apic = (uint8_t)cpus;
    for (uint8_t id = 0; id < io_apic; id++)
        APPEND(table, processor_entry, .type = ENTRY_PROCESSOR, .apic_id = id, .apic_version = 0x14,
               .flags = id == 0 ? FLAG_ENABLED | FLAG_BOOTS : FLAG_ENABLED);
    APPEND(table, bus_entry, .type = ENTRY_BUS, .name = "ISA   ");
    APPEND(table, io_apic_entry, .type = ENTRY_IO_APIC, .id = io_apic, .version = 0x11,
           .flags = FLAG_ENABLED, .address = LAYOUT_IO_APIC);
    for (int line = 0; line < LAYOUT_INTERRUPT_LINES; line++)
        APPEND(table, interrupt_entry, .type = ENTRY_IO_INTERRUPT, .kind = KIND_VECTORED,
               .line = (uint8_t)line, .apic_id = io_apic, .pin = (uint8_t)line);
    APPEND(table, interrupt_entry, .type = ENTRY_LOCAL_INTERRUPT, .kind = KIND_EXTERNAL, .pin = 0);
    APPEND(table, interrupt_entry, .type = ENTRY_LOCAL_INTERRUPT, .kind = KIND_NMI,
           .apic_id = EVERY_APIC, .pin = 1);
    table->checksum = checksum(table, table->length);
}

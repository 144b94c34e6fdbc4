/* The console: a 16450 UART that only transmits. It is a device on eight I/O ports. */
#pragma once

#include "hypervisor/machine/device.h"

enum {
    SERIAL_PORT = 0x3f8,
    SERIAL_PORT_COUNT = 8,
    SERIAL_LINE = 4,
    /* The output file is emptied each time the guest has written this much to it. */
    SERIAL_OUTPUT_MAX = 1 << 20,
};

/* `output` is borrowed; if it is a file, it is open for appending. */
struct device *serial_new(const struct device_wiring *wiring, int output);

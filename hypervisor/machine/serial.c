#include "hypervisor/machine/serial.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/alloc.h"
#include "common/base/file.h"

enum {
    REGISTER_DATA,
    REGISTER_INTERRUPT_ENABLE,
    REGISTER_INTERRUPT_ID,
    REGISTER_LINE_CONTROL,
    REGISTER_MODEM_CONTROL,
    REGISTER_LINE_STATUS,
    REGISTER_MODEM_STATUS,
    REGISTER_SCRATCH,
};

enum {
    ENABLE_TRANSMITTER_EMPTY = 0x02,
    ID_NONE = 0x01,
    ID_TRANSMITTER_EMPTY = 0x02,
    LINE_DIVISOR_LATCH = 0x80,
    LINE_IDLE = 0x60,
    MODEM_LOOPBACK = 0x10,
    MODEM_CONNECTED = 0xb0,
};

/* Saved as it is. Any value is valid. */
struct serial_state {
    uint8_t registers[SERIAL_PORT_COUNT];
    uint8_t divisor[2];
    uint8_t interrupt_pending;
};

struct serial {
    struct device device;
    struct device_wiring wiring;
    pthread_mutex_t lock;
    struct serial_state state;
    int output;
    size_t written, line_length;
    char line[256];
};

static struct serial *serial_of(struct device *device)
{
    return container_of(device, struct serial, device);
}

static void flush(struct serial *serial)
{
    if (serial->written > SERIAL_OUTPUT_MAX && ftruncate(serial->output, 0) == 0)
        serial->written = 0;
    /* A console that cannot be written must not stop the guest. */
    (void)file_write_all(serial->output, serial->line, serial->line_length);
    serial->written += serial->line_length;
    serial->line_length = 0;
}

static void transmit(struct serial *serial, char byte)
{
    if (byte == '\r' || serial->state.registers[REGISTER_MODEM_CONTROL] & MODEM_LOOPBACK)
        return;
    serial->line[serial->line_length++] = byte;
    if (byte == '\n' || serial->line_length == sizeof(serial->line))
        flush(serial);
}

/* Bytes leave at once, so the transmitter is empty whenever the guest wants to be told. */
static void signal_empty(struct serial *serial)
{
    struct serial_state *state = &serial->state;
    state->interrupt_pending =
        state->registers[REGISTER_INTERRUPT_ENABLE] & ENABLE_TRANSMITTER_EMPTY;
    if (state->interrupt_pending)
        serial->wiring.interrupt(serial->wiring.context, serial->wiring.line);
}

static bool is_divisor(const struct serial_state *state, uint32_t offset)
{
    return offset < sizeof(state->divisor) &&
           state->registers[REGISTER_LINE_CONTROL] & LINE_DIVISOR_LATCH;
}

static uint8_t read_register(struct serial_state *state, uint32_t offset)
{
    if (is_divisor(state, offset))
        return state->divisor[offset];
    switch (offset) {
    case REGISTER_INTERRUPT_ID: {
        uint8_t id = state->interrupt_pending ? ID_TRANSMITTER_EMPTY : ID_NONE;
        state->interrupt_pending = 0;
        return id;
    }
    case REGISTER_LINE_STATUS:
        return LINE_IDLE;
    case REGISTER_MODEM_STATUS:
        return MODEM_CONNECTED;
    default:
        return state->registers[offset];
    }
}

static void write_register(struct serial *serial, uint32_t offset, uint8_t value)
{
    struct serial_state *state = &serial->state;
    if (is_divisor(state, offset)) {
        state->divisor[offset] = value;
    } else if (offset == REGISTER_DATA) {
        transmit(serial, (char)value);
        signal_empty(serial);
    } else if (offset == REGISTER_INTERRUPT_ENABLE) {
        state->registers[offset] = value & 0x0f;
        signal_empty(serial);
    } else {
        state->registers[offset] = value;
    }
}

static void serial_read(struct device *device, uint32_t offset, void *data, uint32_t size)
{
    struct serial *serial = serial_of(device);
    if (size != 1 || offset >= SERIAL_PORT_COUNT)
        return;
    pthread_mutex_lock(&serial->lock);
    *(uint8_t *)data = read_register(&serial->state, offset);
    pthread_mutex_unlock(&serial->lock);
}

static void serial_write(struct device *device, uint32_t offset, const void *data, uint32_t size)
{
    struct serial *serial = serial_of(device);
    if (size != 1 || offset >= SERIAL_PORT_COUNT)
        return;
    pthread_mutex_lock(&serial->lock);
    write_register(serial, offset, *(const uint8_t *)data);
    pthread_mutex_unlock(&serial->lock);
}

/* It acts only when a vCPU does, so there is nothing to stop or start. */
static void serial_settle(struct device *device)
{
    flush(serial_of(device));
}

static uint8_t *serial_save(struct device *device, size_t *size)
{
    *size = sizeof(struct serial_state);
    return xmemdup(&serial_of(device)->state, *size);
}

static bool serial_restore(struct device *device, const uint8_t *state, size_t size,
                           struct error *err)
{
    if (size != sizeof(struct serial_state))
        return error_set(err, ERROR_CORRUPT, "the console's saved state has the wrong size");
    memcpy(&serial_of(device)->state, state, size);
    return true;
}

static void serial_free(struct device *device)
{
    free(serial_of(device));
}

struct device *serial_new(const struct device_wiring *wiring, int output)
{
    static const struct device_ops ops = {
        .read = serial_read,
        .write = serial_write,
        .pause = serial_settle,
        .resume = serial_settle,
        .save = serial_save,
        .restore = serial_restore,
        .free = serial_free,
    };
    struct serial *serial = xnew(struct serial);
    serial->device.ops = &ops;
    serial->wiring = *wiring;
    serial->output = output;
    pthread_mutex_init(&serial->lock, NULL);
    return &serial->device;
}

#include "hypervisor/virtio/mmio.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>
#include <string.h>
#include <sys/eventfd.h>

#include "common/base/alloc.h"
#include "common/base/log.h"
#include "common/base/message.h"

enum {
    MAGIC = 0x74726976,  /* "virt" */
    VENDOR = 0x65627563, /* "cube" */
    MMIO_VERSION = 2,
    /* After so much the driver hears of what is done, and can refill while the rest is served. */
    TURN_BYTES = 2 * MIB,
    STATUS_LIVE = VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK,
    STATUS_DEAD = VIRTIO_CONFIG_S_NEEDS_RESET | VIRTIO_CONFIG_S_FAILED,
};

static struct virtio_device *virtio_of(struct device *device)
{
    return container_of(device, struct virtio_device, device);
}

static uint64_t offered_features(const struct virtio_device *device)
{
    return device->type->features | VIRTIO_FEATURE(VIRTIO_F_VERSION_1) |
           VIRTIO_FEATURE(VIRTIO_RING_F_EVENT_IDX);
}

static void ring_doorbell(const struct virtio_device *device)
{
    (void)eventfd_write(device->doorbell, 1);
}

static struct virtq *selected_queue(struct virtio_device *device)
{
    uint32_t index = device->registers.queue_select;
    return index < device->type->queue_count ? &device->queues[index] : NULL;
}

static uint32_t *interrupt_status(const struct virtio_device *device)
{
    return &device->window[VIRTIO_MMIO_INTERRUPT_STATUS / sizeof(uint32_t)];
}

static void show(struct virtio_device *device, uint32_t offset, uint32_t value)
{
    __atomic_store_n(&device->window[offset / sizeof(value)], value, __ATOMIC_RELEASE);
}

static void show_constants(struct virtio_device *device)
{
    show(device, VIRTIO_MMIO_MAGIC_VALUE, MAGIC);
    show(device, VIRTIO_MMIO_VERSION, MMIO_VERSION);
    show(device, VIRTIO_MMIO_DEVICE_ID, device->type->id);
    show(device, VIRTIO_MMIO_VENDOR_ID, VENDOR);
    /* There is no shared memory region. */
    for (uint32_t at = VIRTIO_MMIO_SHM_LEN_LOW; at <= VIRTIO_MMIO_SHM_BASE_HIGH; at += 4)
        show(device, at, UINT32_MAX);
    if (device->config)
        memcpy((char *)device->window + VIRTIO_MMIO_CONFIG, device->config,
               MIN(device->config_size, VIRTIO_WINDOW_USED - VIRTIO_MMIO_CONFIG));
}

/* Follows each change of the registers or of a queue's readiness. */
static void show_state(struct virtio_device *device)
{
    const struct virtq *queue = selected_queue(device);
    uint32_t half = device->registers.device_features_select, size = device->type->queue_size;
    show(device, VIRTIO_MMIO_DEVICE_FEATURES,
         half < 2 ? (uint32_t)(offered_features(device) >> (32 * half)) : 0);
    show(device, VIRTIO_MMIO_QUEUE_NUM_MAX, !queue ? 0 : size ? size : VIRTIO_QUEUE_SIZE);
    show(device, VIRTIO_MMIO_QUEUE_READY, queue && queue->ready);
    show(device, VIRTIO_MMIO_STATUS, device->registers.status);
}

static void interrupt(struct virtio_device *device, uint32_t cause)
{
    __atomic_fetch_or(interrupt_status(device), cause, __ATOMIC_SEQ_CST);
    device->wiring.interrupt(device->wiring.context, device->wiring.line);
}

static bool answer_requests(struct virtio_device *device)
{
    struct virtq *queue = &device->queues[0];
    struct virtq_chain chain;
    for (size_t i = 0, bytes = 0; i < VIRTIO_TURN_REQUESTS && bytes < TURN_BYTES; i++) {
        if (!virtq_pop(queue, &chain))
            return false;
        bytes += chain.readable.size + chain.writable.size;
        virtq_push(queue, chain.head, device->type->answer(device, &chain));
    }
    return true;
}

/* Calls `start` and `stop` for what the driver has done since the last time. */
static void follow_driver(struct virtio_device *device)
{
    bool live = (device->registers.status & (STATUS_LIVE | STATUS_DEAD)) == STATUS_LIVE;
    if (device->started && (device->was_reset || !live)) {
        device->started = false;
        if (device->type->stop)
            device->type->stop(device);
    }
    device->was_reset = false;
    if (live && !device->started) {
        device->started = true;
        for (uint32_t i = 0; i < device->type->queue_count; i++)
            device->queues[i].event_index = virtio_device_has(device, VIRTIO_RING_F_EVENT_IDX);
        if (device->type->start)
            device->type->start(device);
    }
}

/* Returns the causes of the interrupt that is due. */
static uint32_t work(struct virtio_device *device)
{
    follow_driver(device);
    if (!device->started)
        return 0;
    if (device->type->serve ? device->type->serve(device) : answer_requests(device))
        ring_doorbell(device);

    uint32_t causes = 0;
    for (uint32_t i = 0; i < device->type->queue_count; i++) {
        struct virtq *queue = &device->queues[i];
        if (virtq_publish(queue))
            causes |= VIRTIO_MMIO_INT_VRING;
        if (!queue->fault)
            continue;
        /* Once, or a guest could fill the log. */
        if (!device->fault_logged)
            log_warn("virtio %s stopped: queue %u: %s", device->type->name, i, queue->fault);
        device->fault_logged = true;
        device->registers.status |= VIRTIO_CONFIG_S_NEEDS_RESET;
        show_state(device);
        causes |= VIRTIO_MMIO_INT_CONFIG;
    }
    follow_driver(device);
    return causes;
}

void virtio_device_run(struct virtio_device *device)
{
    pthread_mutex_lock(&device->lock);
    uint32_t causes = device->paused ? 0 : work(device);
    if (causes)
        interrupt(device, causes);
    pthread_mutex_unlock(&device->lock);
}

/* Each ring is an edge, so the count is never read. */
static void on_doorbell(evutil_socket_t fd, short events, void *device)
{
    (void)fd, (void)events;
    virtio_device_run(device);
}

static void mmio_read(struct device *base, uint32_t offset, void *data, uint32_t size)
{
    const uint32_t *window = virtio_of(base)->window;
    if (offset >= VIRTIO_WINDOW_USED)
        return;
    if (offset >= VIRTIO_MMIO_CONFIG) {
        memcpy(data, (const char *)window + offset, MIN(size, VIRTIO_WINDOW_USED - offset));
    } else if (size == sizeof(*window) && offset % size == 0) {
        uint32_t value = __atomic_load_n(&window[offset / size], __ATOMIC_SEQ_CST);
        memcpy(data, &value, size);
    }
}

static void reset(struct virtio_device *device)
{
    device->registers = (struct virtio_registers){0};
    for (size_t i = 0; i < ARRAY_SIZE(device->queues); i++)
        device->queues[i] = (struct virtq){.memory = device->wiring.memory};
    show(device, VIRTIO_MMIO_INTERRUPT_STATUS, 0);
    device->was_reset = true;
}

static bool features_acceptable(const struct virtio_device *device)
{
    return virtio_device_has(device, VIRTIO_F_VERSION_1) &&
           (device->registers.driver_features & ~offered_features(device)) == 0;
}

static void write_status(struct virtio_device *device, uint32_t status)
{
    if (status == 0)
        reset(device);
    if (!features_acceptable(device))
        status &= ~VIRTIO_CONFIG_S_FEATURES_OK;
    /* Only a reset clears a bit. */
    device->registers.status |= status & UINT8_MAX;
    ring_doorbell(device);
}

static void write_half(uint64_t *field, bool high, uint32_t value)
{
    *field = high ? (uint32_t)*field | (uint64_t)value << 32 : *field >> 32 << 32 | value;
}

static void write_queue_register(struct virtq *queue, uint32_t offset, uint32_t value)
{
    if (offset == VIRTIO_MMIO_QUEUE_READY)
        queue->ready = value == 1;
    if (queue->ready)
        return;
    switch (offset) {
    case VIRTIO_MMIO_QUEUE_NUM:
        queue->size = value;
        break;
    case VIRTIO_MMIO_QUEUE_DESC_LOW:
    case VIRTIO_MMIO_QUEUE_DESC_HIGH:
        write_half(&queue->descriptors, offset == VIRTIO_MMIO_QUEUE_DESC_HIGH, value);
        break;
    case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
    case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
        write_half(&queue->available, offset == VIRTIO_MMIO_QUEUE_AVAIL_HIGH, value);
        break;
    case VIRTIO_MMIO_QUEUE_USED_LOW:
    case VIRTIO_MMIO_QUEUE_USED_HIGH:
        write_half(&queue->used, offset == VIRTIO_MMIO_QUEUE_USED_HIGH, value);
        break;
    default:
        break;
    }
}

static void write_register(struct virtio_device *device, uint32_t offset, uint32_t value)
{
    struct virtio_registers *registers = &device->registers;
    struct virtq *queue = selected_queue(device);
    switch (offset) {
    case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
        registers->device_features_select = value;
        break;
    case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
        registers->driver_features_select = value;
        break;
    case VIRTIO_MMIO_DRIVER_FEATURES:
        if (!(registers->status & VIRTIO_CONFIG_S_FEATURES_OK) &&
            registers->driver_features_select < 2)
            write_half(&registers->driver_features, registers->driver_features_select, value);
        break;
    case VIRTIO_MMIO_QUEUE_SEL:
        registers->queue_select = value;
        break;
    case VIRTIO_MMIO_STATUS:
        write_status(device, value);
        break;
    default:
        if (queue)
            write_queue_register(queue, offset, value);
    }
}

static void mmio_write(struct device *base, uint32_t offset, const void *data, uint32_t size)
{
    struct virtio_device *device = virtio_of(base);
    uint32_t value;
    if (size != sizeof(value))
        return;
    memcpy(&value, data, sizeof(value));
    if (offset == VIRTIO_MMIO_QUEUE_NOTIFY) {
        ring_doorbell(device);
    } else if (offset == VIRTIO_MMIO_INTERRUPT_ACK) {
        __atomic_fetch_and(interrupt_status(device), ~value, __ATOMIC_SEQ_CST);
    } else {
        pthread_mutex_lock(&device->lock);
        write_register(device, offset, value);
        show_state(device);
        pthread_mutex_unlock(&device->lock);
    }
}

/* The queues of a device depend on each other, so one doorbell has it look at them all. Without the
 * receipt, the status goes on saying that buffers were used. No interrupt comes of that, since the
 * line gives edges, and a driver that looks at its queues for nothing comes to no harm. */
static struct device_shortcuts mmio_expose(struct device *base, void *window)
{
    struct virtio_device *device = virtio_of(base);
    device->window = memcpy(window, device->own_window, sizeof(device->own_window));
    return (struct device_shortcuts){
        .doorbell_offset = VIRTIO_MMIO_QUEUE_NOTIFY,
        .doorbell = device->doorbell,
        .receipt_offset = VIRTIO_MMIO_INTERRUPT_ACK,
        .receipt = VIRTIO_MMIO_INT_VRING,
    };
}

static void mmio_pause(struct device *base)
{
    struct virtio_device *device = virtio_of(base);
    pthread_mutex_lock(&device->lock);
    follow_driver(device);
    device->paused = true;
    pthread_mutex_unlock(&device->lock);
}

static void mmio_resume(struct device *base)
{
    struct virtio_device *device = virtio_of(base);
    pthread_mutex_lock(&device->lock);
    device->paused = false;
    pthread_mutex_unlock(&device->lock);
    virtio_device_run(device);
}

static uint8_t *mmio_save(struct device *base, size_t *size)
{
    struct virtio_device *device = virtio_of(base);
    auto_message Cube__VirtioState *state = xnew(Cube__VirtioState);
    cube__virtio_state__init(state);
    state->device_id = device->type->id;
    state->status = device->registers.status;
    state->driver_features = device->registers.driver_features;
    state->device_features_select = device->registers.device_features_select;
    state->driver_features_select = device->registers.driver_features_select;
    state->queue_select = device->registers.queue_select;
    state->interrupt_status = *interrupt_status(device);
    state->n_queues = device->type->queue_count;
    state->queues = xcalloc(state->n_queues, sizeof(void *));
    for (size_t i = 0; i < state->n_queues; i++) {
        const struct virtq *queue = &device->queues[i];
        Cube__VirtioQueueState *saved = state->queues[i] = xnew(Cube__VirtioQueueState);
        cube__virtio_queue_state__init(saved);
        saved->size = queue->size;
        saved->ready = queue->ready;
        saved->descriptors = queue->descriptors;
        saved->available = queue->available;
        saved->used = queue->used;
        saved->next_available = queue->next_available;
        saved->next_used = queue->next_used;
    }
    if (device->type->save)
        device->type->save(device, state);
    return message_pack(state, size);
}

static bool mmio_restore(struct device *base, const uint8_t *bytes, size_t size, struct error *err)
{
    struct virtio_device *device = virtio_of(base);
    const struct virtio_type *type = device->type;
    auto_message Cube__VirtioState *state =
        message_unpack(&cube__virtio_state__descriptor, bytes, size);
    if (!state || state->device_id != type->id || state->n_queues != type->queue_count)
        return error_set(err, ERROR_CORRUPT, "the saved state is not that of a virtio %s device",
                         type->name);
    device->registers = (struct virtio_registers){
        .status = state->status,
        .driver_features = state->driver_features,
        .device_features_select = state->device_features_select,
        .driver_features_select = state->driver_features_select,
        .queue_select = state->queue_select,
    };
    if (state->status & VIRTIO_CONFIG_S_FEATURES_OK && !features_acceptable(device))
        return error_set(err, ERROR_CORRUPT, "the saved virtio %s device uses features %#lx, %s",
                         type->name, state->driver_features, "some of which this program lacks");
    show(device, VIRTIO_MMIO_INTERRUPT_STATUS, state->interrupt_status);
    /* The rings are checked at each use, like those that a driver sets. */
    for (size_t i = 0; i < state->n_queues; i++) {
        const Cube__VirtioQueueState *saved = state->queues[i];
        struct virtq *queue = &device->queues[i];
        queue->size = saved->size;
        queue->ready = saved->ready;
        queue->descriptors = saved->descriptors;
        queue->available = saved->available;
        queue->used = saved->used;
        queue->next_available = (uint16_t)saved->next_available;
        queue->next_used = queue->published_used = (uint16_t)saved->next_used;
    }
    show_state(device);
    return !type->restore || type->restore(device, state, err);
}

static void mmio_free(struct device *base)
{
    struct virtio_device *device = virtio_of(base);
    if (device->type->release)
        device->type->release(device);
    if (device->doorbell_event)
        event_free(device->doorbell_event);
    close_fd(&device->doorbell);
    pthread_mutex_destroy(&device->lock);
    free(device);
}

static const struct device_ops mmio_ops = {
    .read = mmio_read,
    .write = mmio_write,
    .expose = mmio_expose,
    .pause = mmio_pause,
    .resume = mmio_resume,
    .save = mmio_save,
    .restore = mmio_restore,
    .free = mmio_free,
};

struct device *virtio_device_init(struct virtio_device *device, const struct virtio_type *type,
                                  const struct device_wiring *wiring, struct error *err)
{
    device->device.ops = &mmio_ops;
    device->type = type;
    device->wiring = *wiring;
    device->paused = true;
    device->window = device->own_window;
    pthread_mutex_init(&device->lock, NULL);
    reset(device);
    show_constants(device);
    show_state(device);

    device->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (device->doorbell >= 0)
        device->doorbell_event = event_new(loop_base(), device->doorbell,
                                           EV_READ | EV_PERSIST | EV_ET, on_doorbell, device);
    if (!device->doorbell_event || event_add(device->doorbell_event, NULL) < 0) {
        error_format_errno(err, "make the doorbell of the virtio %s device", type->name);
        mmio_free(&device->device);
        return NULL;
    }
    return &device->device;
}

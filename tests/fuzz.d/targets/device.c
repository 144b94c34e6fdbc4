/* The input is a guest's life as a list of steps. Whatever it does, a device must mark each page
 * that it writes, or snapshots would lose it, and must restore to the state that it saved. */
#include <linux/virtio_balloon.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_net.h>
#include <linux/virtio_ring.h>
#include <linux/virtio_vsock.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/channel/channel.h"
#include "common/loop/loop.h"
#include "hypervisor/machine/serial.h"
#include "hypervisor/virtio/devices.h"
#include "tests/fuzz.d/target.h"

enum {
    RAM = 1 << 20,
    QUEUES = 3,
    QUEUE_SIZE = 16,
    RING_SPACING = 0x1000,
    BUFFERS = 0x10000,
    PEERS = 4,
    STEPS_MAX = 128,
    PARTS_MAX = 8,
};

enum action {
    START,  /* resets and sets up the device, with the features `value` */
    WRITE,  /* `value` to the register at `size`; `which` is the width */
    READ,   /* likewise */
    POKE,   /* the next `size` bytes of input, to the address `value` */
    OFFER,  /* the next `size` descriptors of input, as a request on queue `which` */
    MOVE,   /* to a new device, with `which` XORed into byte `size` of the saved state */
    DIAL,   /* these four are the host's side of connection `which` */
    SEND,   /* `size` bytes */
    TAKE,   /* up to `size` bytes */
    HANGUP, /* `value` is as for shutdown; any other closes */
    ACTION_COUNT
};

struct step {
    uint8_t action, which;
    uint16_t size;
    uint32_t value;
};

struct rig {
    struct device *(*make)(struct rig *rig);
    struct guest_memory memory;
    uint8_t *own; /* RAM as it would be if only the guest wrote to it */
    struct device_wiring wiring;
    struct device *device;
    _Alignas(uint64_t)
        uint8_t window[DEVICE_WINDOW_SIZE]; /* its registers, for the guest to read as memory */
    struct {
        uint16_t descriptor, available;
    } next[QUEUES];
    unsigned interrupts;
    bool damaged; /* it has been restored from a state that no device saved */
    struct disk *disk;
    int host, peers[PEERS];
};

static void count_interrupt(void *rig, uint32_t line)
{
    (void)line;
    ((struct rig *)rig)->interrupts++;
}

static void make_device(struct rig *rig)
{
    require((rig->device = rig->make(rig)));
    memset(rig->window, 0, sizeof(rig->window));
    if (rig->device->ops->expose)
        rig->device->ops->expose(rig->device, rig->window);
}

static void poke(struct rig *rig, uint32_t address, const void *data, size_t size)
{
    address %= RAM;
    size = MIN(size, RAM - address);
    memcpy(rig->memory.host + address, data, size);
    memcpy(rig->own + address, data, size);
}

static void set(struct rig *rig, uint32_t offset, uint32_t value)
{
    rig->device->ops->write(rig->device, offset, &value, sizeof(value));
}

/* The descriptors are ring 0, the available ring is 1 and the used ring 2. */
static uint32_t ring_at(uint32_t queue, uint32_t ring)
{
    return (queue * 3 + ring) * RING_SPACING;
}

static void start(struct rig *rig, uint32_t features)
{
    set(rig, VIRTIO_MMIO_STATUS, 0);
    set(rig, VIRTIO_MMIO_DRIVER_FEATURES, features);
    set(rig, VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
    set(rig, VIRTIO_MMIO_DRIVER_FEATURES, 1U << (VIRTIO_F_VERSION_1 - 32));
    memset(rig->next, 0, sizeof(rig->next));
    for (uint32_t i = 0; i < QUEUES; i++) {
        poke(rig, ring_at(i, 1), &(uint32_t){0}, sizeof(uint32_t));
        set(rig, VIRTIO_MMIO_QUEUE_SEL, i);
        set(rig, VIRTIO_MMIO_QUEUE_NUM, QUEUE_SIZE);
        set(rig, VIRTIO_MMIO_QUEUE_DESC_LOW, ring_at(i, 0));
        set(rig, VIRTIO_MMIO_QUEUE_AVAIL_LOW, ring_at(i, 1));
        set(rig, VIRTIO_MMIO_QUEUE_USED_LOW, ring_at(i, 2));
        set(rig, VIRTIO_MMIO_QUEUE_READY, 1);
    }
    set(rig, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
}

/* A descriptor's `next` counts from the one after it, so that zero is the usual case. */
static void offer(struct rig *rig, uint32_t queue, size_t count, struct input *input)
{
    uint16_t *place = &rig->next[queue].descriptor, *available = &rig->next[queue].available;
    poke(rig, ring_at(queue, 1) + offsetof(struct vring_avail, ring) + *available % QUEUE_SIZE * 2,
         place, sizeof(*place));
    for (size_t i = 0; i < count; i++) {
        struct vring_desc part;
        input_take(input, &part, sizeof(part));
        uint32_t address = ring_at(queue, 0) + *place * sizeof(part);
        *place = (*place + 1) % QUEUE_SIZE;
        part.next += *place;
        poke(rig, address, &part, sizeof(part));
    }
    ++*available;
    poke(rig, ring_at(queue, 1) + offsetof(struct vring_avail, idx), available, sizeof(*available));
    set(rig, VIRTIO_MMIO_QUEUE_NOTIFY, queue);
}

static void move(struct rig *rig, size_t place, uint8_t damage)
{
    const struct device_ops *ops = rig->device->ops;
    size_t size, size_again;
    ops->pause(rig->device);
    auto_free uint8_t *state = ops->save(rig->device, &size);
    state[place % size] ^= damage;
    ops->free(rig->device);
    make_device(rig);
    bool restored = ops->restore(rig->device, state, size, NULL);
    if (!damage && restored) {
        auto_free uint8_t *again = ops->save(rig->device, &size_again);
        require(size_again == size && memcmp(state, again, size) == 0);
    }
    require(restored || damage || rig->damaged);
    rig->damaged |= damage;
    if (!restored) {
        ops->free(rig->device);
        make_device(rig);
    }
    ops->resume(rig->device);
}

static void dial(const struct rig *rig, int *peer)
{
    struct sockaddr_un address;
    socklen_t size = sizeof(address);
    if (getsockname(rig->host, (struct sockaddr *)&address, &size) < 0 ||
        size == sizeof(sa_family_t))
        return;
    close_fd(peer);
    *peer = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    (void)!connect(*peer, (struct sockaddr *)&address, size);
}

static void take_step(struct rig *rig, struct step step, struct input *input)
{
    static uint8_t traffic[UINT16_MAX];
    int *peer = &rig->peers[step.which % PEERS];
    uint32_t offset = step.size % DEVICE_WINDOW_SIZE, width = (step.which + 7U) % 8 + 1;
    switch ((enum action)(step.action % ACTION_COUNT)) {
    case START:
        start(rig, step.value);
        break;
    case WRITE:
        rig->device->ops->write(rig->device, offset, &(uint64_t){step.value}, width);
        break;
    case READ: {
        auto_free void *value = xcalloc(1, width);
        rig->device->ops->read(rig->device, offset, value, width);
        if (rig->device->ops->expose && width == 4 && offset % 4 == 0)
            require(memcmp(value, rig->window + offset, width) == 0);
        break;
    }
    case POKE: {
        struct input bytes = input_cut(input, step.size);
        poke(rig, step.value, bytes.data, bytes.size);
        break;
    }
    case OFFER:
        offer(rig, step.which % QUEUES, step.size % PARTS_MAX, input);
        break;
    case MOVE:
        move(rig, step.size, step.which);
        break;
    case DIAL:
        dial(rig, peer);
        break;
    case SEND:
        memset(traffic, 'h', step.size);
        (void)!send(*peer, traffic, step.size, MSG_NOSIGNAL);
        break;
    case TAKE:
        (void)!recv(*peer, traffic, step.size, 0);
        break;
    default:
        if (shutdown(*peer, (int)step.value) < 0)
            close_fd(peer);
    }
}

/* Accepted means that the device had something to tell the guest. Takes both descriptors. */
static bool drive(struct device *(*make)(struct rig *), int host, int peer, struct input input)
{
    static _Alignas(GUEST_PAGE_SIZE) uint8_t ram[RAM], own[RAM];
    uint64_t dirty[RAM / GUEST_PAGE_SIZE / 64] = {0};
    /* As after a restore. Only such pages must be marked when the balloon takes them. */
    uint64_t layered[ARRAY_SIZE(dirty)];
    memset(layered, 0xff, sizeof(layered));
    struct rig rig = {.make = make,
                      .memory = {.host = ram, .size = RAM, .dirty = dirty, .layered = layered},
                      .own = own,
                      .wiring = {&rig.memory, count_interrupt, &rig, 5},
                      .host = host,
                      .peers = {peer, -1, -1, -1}};
    make_device(&rig);
    rig.device->ops->resume(rig.device);
    for (int i = 0; i < STEPS_MAX && input.size > 0; i++) {
        struct step step;
        input_take(&input, &step, sizeof(step));
        take_step(&rig, step, &input);
        /* Not until it is idle: rings that overlap can keep a device busy for ever. */
        for (int turn = 0; turn < 2; turn++)
            event_base_loop(loop_base(), EVLOOP_ONCE | EVLOOP_NONBLOCK);
    }
    rig.device->ops->free(rig.device);
    disk_close(rig.disk);
    close_fd(&rig.host);
    for (size_t i = 0; i < PEERS; i++)
        close_fd(&rig.peers[i]);

    for (size_t at = 0; at < RAM; at += GUEST_PAGE_SIZE)
        require(isset((uint8_t *)dirty, at / GUEST_PAGE_SIZE) ||
                memcmp(ram + at, own + at, GUEST_PAGE_SIZE) == 0);
    memset(ram, 0, RAM);
    memset(own, 0, RAM);
    return rig.interrupts > 0;
}

static struct device *make_blk(struct rig *rig)
{
    if (!rig->disk)
        require((rig->disk = disk_open(4 * MIB, NULL, 0, dup(rig->host), NULL)));
    return virtio_blk_new(&rig->wiring, rig->disk, NULL);
}

static struct device *make_net(struct rig *rig)
{
    return virtio_net_new(&rig->wiring, dup(rig->host), (const uint8_t *)"\2abcde", NULL);
}

static struct device *make_vsock(struct rig *rig)
{
    return virtio_vsock_new(&rig->wiring, dup(rig->host), NULL);
}

static struct device *make_rng(struct rig *rig)
{
    return virtio_rng_new(&rig->wiring, NULL);
}

static struct device *make_pmem(struct rig *rig)
{
    return virtio_pmem_new(&rig->wiring, 4 * GIB, 2 * MIB, NULL);
}

static struct device *make_balloon(struct rig *rig)
{
    return virtio_balloon_new(&rig->wiring, NULL);
}

static struct device *make_serial(struct rig *rig)
{
    return serial_new(&rig->wiring, rig->host);
}

static bool run_blk(struct input input)
{
    return drive(make_blk, empty_file(), -1, input);
}

static bool run_net(struct input input)
{
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    return drive(make_net, ends[0], ends[1], input);
}

static bool run_vsock(struct input input)
{
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    /* The kernel picks a free abstract name. */
    require(bind(listener, &(struct sockaddr){.sa_family = AF_UNIX}, sizeof(sa_family_t)) == 0);
    require(listen(listener, STEPS_MAX) == 0);
    return drive(make_vsock, listener, -1, input);
}

static bool run_rng(struct input input)
{
    return drive(make_rng, -1, -1, input);
}

static bool run_pmem(struct input input)
{
    return drive(make_pmem, -1, -1, input);
}

static bool run_balloon(struct input input)
{
    return drive(make_balloon, -1, -1, input);
}

static bool run_serial(struct input input)
{
    return drive(make_serial, empty_file(), -1, input);
}

static void add_step(enum action action, uint8_t which, uint16_t size, uint32_t value)
{
    seed_add_value((struct step){action, which, size, value});
}

/* A request of `header`, then `more` bytes to read, then `room` bytes to write. */
static void add_request(uint8_t queue, const void *header, uint16_t size, uint32_t more,
                        uint32_t room)
{
    add_step(POKE, 0, size, BUFFERS);
    seed_add(header, size);
    add_step(OFFER, queue, 2, 0);
    seed_add_value((struct vring_desc){BUFFERS, size + more, VRING_DESC_F_NEXT, 0});
    seed_add_value((struct vring_desc){RAM / 2, room, VRING_DESC_F_WRITE, 0});
}

static void end_life(void)
{
    add_step(MOVE, 0, 0, 0);
    add_step(READ, 4, VIRTIO_MMIO_INTERRUPT_STATUS, 0);
    add_step(WRITE, 4, VIRTIO_MMIO_INTERRUPT_ACK, 1);
    add_step(READ, 4, VIRTIO_MMIO_DEVICE_FEATURES, 0);
    add_step(READ, 4, VIRTIO_MMIO_CONFIG, 0);
    seed_end(true);
}

static void seed_blk(void)
{
    add_step(START, 0, 0, 1U << VIRTIO_RING_F_EVENT_IDX);
    struct {
        struct virtio_blk_outhdr header;
        struct virtio_blk_discard_write_zeroes range;
    } request = {{VIRTIO_BLK_T_OUT, 0, 8}, {8, 8, 0}};
    add_request(0, &request, sizeof(request.header), 8192, 1);
    request.header.type = VIRTIO_BLK_T_IN;
    add_request(0, &request, sizeof(request.header), 0, 4097);
    request.header.type = VIRTIO_BLK_T_DISCARD;
    add_request(0, &request, sizeof(request), 0, 1);
    end_life();
}

static void seed_net(void)
{
    for (uint32_t merged = 0; merged < 2; merged++) {
        add_step(START, 0, 0, merged << VIRTIO_NET_F_MRG_RXBUF | 1 << VIRTIO_NET_F_GUEST_CSUM);
        add_request(1, "", 0, 100, 0);
        add_step(SEND, 0, 1500, 0);
        add_request(0, "", 0, 0, 1000);
        add_request(0, "", 0, 0, 1000);
        end_life();
    }
}

static void add_packet(uint16_t op, uint32_t length, uint32_t flags)
{
    struct virtio_vsock_hdr header = {.src_cid = VIRTIO_GUEST_CID,
                                      .dst_cid = 2,
                                      .src_port = CHANNEL_VSOCK_PORT,
                                      .dst_port = 1,
                                      .len = length,
                                      .type = VIRTIO_VSOCK_TYPE_STREAM,
                                      .op = op,
                                      .flags = flags,
                                      .buf_alloc = 4096};
    add_request(0, "", 0, 0, 200);
    add_request(1, &header, sizeof(header), length, 0);
}

static void seed_vsock(void)
{
    for (int ending = 0; ending < 3; ending++) {
        add_step(START, 0, 0, 0);
        add_step(DIAL, 0, 0, 0);
        add_packet(VIRTIO_VSOCK_OP_RESPONSE, 0, 0);
        add_step(SEND, 0, 300, 0);
        /* Enough, in the end, to fill the host's socket. */
        for (int i = 0; i <= 2 * ending; i++)
            add_packet(VIRTIO_VSOCK_OP_RW, 60000, 0);
        add_packet(VIRTIO_VSOCK_OP_CREDIT_REQUEST, 0, 0);
        for (int i = 0; i <= ending; i++)
            add_step(TAKE, 0, UINT16_MAX, 0);
        add_step(HANGUP, 0, 0, ending ? SHUT_WR : UINT32_MAX);
        add_packet(ending == 1 ? VIRTIO_VSOCK_OP_RST : VIRTIO_VSOCK_OP_SHUTDOWN, 0,
                   VIRTIO_VSOCK_SHUTDOWN_SEND);
        add_packet(VIRTIO_VSOCK_OP_REQUEST, 0, 0);
        end_life();
    }
}

static void seed_one_request(void)
{
    add_step(START, 0, 0, 0);
    add_request(0, "", 0, 4, 16);
    end_life();
}

static void seed_balloon(void)
{
    add_step(START, 0, 0, 1U << VIRTIO_BALLOON_F_REPORTING);
    add_step(POKE, 0, 1, RAM / 2);
    seed_add_literal("a");
    for (int i = 0; i < 2; i++)
        add_request(2, "", 0, 0, 3 * GUEST_PAGE_SIZE + 1);
    add_request(0, "", 0, 4, 0);
    end_life();
}

static void seed_serial(void)
{
    add_step(WRITE, 1, 1, 2); /* interrupt when the transmitter is empty */
    add_step(WRITE, 1, 4, 8);
    add_step(WRITE, 1, 0, 'a');
    add_step(WRITE, 1, 0, '\n');
    for (int offset = 0; offset < SERIAL_PORT_COUNT; offset++)
        add_step(READ, 1, offset, 0);
    end_life();
}

#define VIRTIO(name) "hypervisor/virtio/" name ".c "

const struct fuzz_target device_targets[] = {
    {"virtio-blk", VIRTIO("blk") VIRTIO("queue") VIRTIO("mmio"), run_blk, seed_blk},
    {"virtio-net", VIRTIO("net"), run_net, seed_net},
    {"virtio-vsock", VIRTIO("vsock") VIRTIO("connection"), run_vsock, seed_vsock},
    {"virtio-rng", VIRTIO("rng"), run_rng, seed_one_request},
    {"virtio-pmem", VIRTIO("pmem"), run_pmem, seed_one_request},
    {"virtio-balloon", VIRTIO("balloon"), run_balloon, seed_balloon},
    {"serial", "hypervisor/machine/serial.c", run_serial, seed_serial},
    {0},
};

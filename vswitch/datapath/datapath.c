#include "vswitch/datapath/datapath.h"

#include <arpa/inet.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/config/paths.h"

struct datapath datapath;

static const _Alignas(8) unsigned char object_file[] = {
#include "vswitch/bpf/switch.bpf.inc"
};

static int print_from_libbpf(enum libbpf_print_level level, const char *format, va_list arguments)
{
    auto_free char *text = NULL;
    if (level == LIBBPF_WARN && vasprintf(&text, format, arguments) >= 0 &&
        !strstr(text, "Exclusivity flag on")) /* its remark on a hook that exists already */
        log_warn("%s", text_trim(text));
    return 0;
}

static bool is_pin_folder(const char *path)
{
    struct statfs status;
    return statfs(path, &status) == 0 && status.f_type == BPF_FS_MAGIC;
}

/* A file system of our own, since a host need not have one and clusters must not share it. */
static char *mount_pins(struct error *err)
{
    auto_free char *folder = paths_in_home("vswitch/pins");
    if (!folder_make(folder, 0700, err))
        return NULL;
    if (!is_pin_folder(folder) &&
        mount("bpf", folder, "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0700") < 0) {
        error_format_errno(err, "mount a BPF file system on %s", folder);
        return NULL;
    }
    return xasprintf("%s/v%d", folder, LAYOUT_VERSION);
}

bool datapath_unpin(struct error *err)
{
    auto_free char *folder = paths_in_home("vswitch/pins");
    if (is_pin_folder(folder) && umount2(folder, MNT_DETACH) < 0)
        return error_from_errno(err, "unmount %s", folder);
    return tree_remove(folder, err);
}

static int state_map, ports_map, loaded_maps[DATAPATH_MAP_COUNT];

static const struct {
    const char *name;
    int *fd;
} maps[DATAPATH_MAP_COUNT] = {
    {"state", &state_map},        {"ports", &ports_map},        {"links", &datapath.links},
    {"rules", &datapath.rules},   {"named", &datapath.named},   {"flows", &datapath.flows},
    {"relays", &datapath.relays}, {"events", &datapath.events},
};

static void *share_map(int fd, size_t size)
{
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

const int *datapath_maps(void)
{
    return loaded_maps;
}

bool datapath_adopt(const int fds[DATAPATH_MAP_COUNT], struct error *err)
{
    for (size_t i = 0; i < DATAPATH_MAP_COUNT; i++)
        *maps[i].fd = fds[i];
    datapath.state = share_map(state_map, sizeof(struct switch_state));
    datapath.ports = share_map(ports_map, SLOT_COUNT * sizeof(struct port_state));
    if (datapath.state == MAP_FAILED || datapath.ports == MAP_FAILED)
        return error_from_errno(err, "map the switch's state");
    return true;
}

/* libbpf would not take this one up again by itself, since the kernel adds a flag to it. */
static bool load_with_attached(struct bpf_object *object, const char *pins)
{
    struct bpf_map *map = bpf_object__find_map_by_name(object, "attached");
    auto_free char *path = xasprintf("%s/attached", pins);
    auto_close int pinned = bpf_obj_get(path);
    if ((pinned >= 0 && bpf_map__reuse_fd(map, pinned) < 0) || bpf_object__load(object) < 0)
        return false;
    datapath.attached = bpf_map__fd(map);
    return pinned >= 0 || bpf_obj_pin(datapath.attached, path) == 0;
}

bool datapath_load(struct error *err)
{
    static struct bpf_object *object;
    libbpf_set_print(print_from_libbpf);
    auto_free char *pins = mount_pins(err);
    if (!pins)
        return false;
    const struct bpf_object_open_opts options = {
        .sz = sizeof(options), .object_name = "cubicle", .pin_root_path = pins};
    object = bpf_object__open_mem(object_file, sizeof(object_file), &options);
    if (!object || !load_with_attached(object, pins))
        return error_from_errno(err, "load the eBPF programs (they need root and Linux 6.1)");

    datapath.from_guest = bpf_program__fd(bpf_object__find_program_by_name(object, "from_guest"));
    datapath.to_guest = bpf_program__fd(bpf_object__find_program_by_name(object, "to_guest"));
    for (size_t i = 0; i < DATAPATH_MAP_COUNT; i++)
        loaded_maps[i] = bpf_object__find_map_fd_by_name(object, maps[i].name);
    return datapath_adopt(loaded_maps, err);
}

static bool attach(unsigned ifindex, enum bpf_tc_attach_point point, int program, struct error *err)
{
    struct bpf_tc_hook hook = {.sz = sizeof(hook), .ifindex = (int)ifindex, .attach_point = point};
    struct bpf_tc_opts filter = {.sz = sizeof(filter),
                                 .prog_fd = program,
                                 .flags = BPF_TC_F_REPLACE,
                                 .handle = 1,
                                 .priority = 1};
    if ((bpf_tc_hook_create(&hook) < 0 && errno != EEXIST) || bpf_tc_attach(&hook, &filter) < 0)
        return error_from_errno(err, "attach eBPF to link %u (it needs sch_ingress and cls_bpf)",
                                ifindex);
    return bpf_map_update_elem(datapath.attached, &ifindex, &ifindex, BPF_ANY) == 0 ||
           error_from_errno(err, "enter link %u among the switch's", ifindex);
}

bool datapath_attach_guest(unsigned ifindex, struct error *err)
{
    return attach(ifindex, BPF_TC_INGRESS, datapath.from_guest, err);
}

bool datapath_attach_gateway(unsigned ifindex, struct error *err)
{
    return attach(ifindex, BPF_TC_EGRESS, datapath.to_guest, err);
}

uint32_t datapath_next_id(void)
{
    datapath.state->last_id = datapath.state->last_id % (UINT32_MAX >> POLICY_ID_SHIFT) + 1;
    return datapath.state->last_id;
}

uint32_t datapath_address(uint32_t slot)
{
    return ntohl(datapath.state->base) | slot;
}

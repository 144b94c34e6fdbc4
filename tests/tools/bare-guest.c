/* usage: bare-guest VMM save|restore FOLDER
 *
 * A guest of a few instructions and no kernel, so that its snapshot can be a fixture. It puts a
 * letter each in a register, a vector register, an MSR and memory, and prints them for ever. `save`
 * boots it and writes its snapshot to FOLDER, and `restore` runs that. Both print one of its lines.
 */
#include <elf.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/loop/process.h"
#include "common/loop/stream.h"
#include "hypervisor/disk/disk.h"
#include "proto/vmm.pb-c.h"

extern const char guest_code[], guest_code_end[];
__asm__(".pushsection .rodata\n"
        "guest_code:\n"
        "   mov %cr4, %rax; or $0x200, %rax; mov %rax, %cr4\n"
        "   mov $'r', %r15d\n"
        "   mov $'v', %eax; movd %eax, %xmm3\n"
        "   mov $0xc0000102, %ecx; mov $'s', %eax; xor %edx, %edx; wrmsr\n"
        "   movb $'m', 0x300000\n"
        "1: rdmsr; mov %eax, %ebx; mov $0x3f8, %edx\n"
        "   mov %r15d, %eax; out %al, %dx\n"
        "   movd %xmm3, %eax; out %al, %dx\n"
        "   mov %ebx, %eax; out %al, %dx\n"
        "   mov 0x300000, %al; out %al, %dx\n"
        "   mov $10, %al; out %al, %dx\n"
        "   jmp 1b\n"
        "guest_code_end:\n"
        ".popsection");

/* The VMM's descriptors. The last is its kernel or its memory. */
enum {
    FD_START = 3,
    FD_CONTROL,
    FD_VSOCK,
    FD_DISK,
    FD_DISK_TOP,
    FD_CONTENT,
};

enum {
    MEMORY_LAYER_ID = 7,
    SIZE_LIMIT = 1 << 20,
};

static struct error err;
static int64_t timeout;

static void require(bool done)
{
    if (done)
        return;
    fprintf(stderr, "bare-guest: %s\n", err.message);
    exit(1);
}

static int open_file(const char *path, int flags)
{
    int fd = open(path, flags | O_CLOEXEC, 0644);
    require(fd >= 0 || error_from_errno(&err, "open %s", path));
    return fd;
}

static int new_file(void)
{
    int fd = memfd_create("file", MFD_CLOEXEC);
    require(fd >= 0 || error_from_errno(&err, "make a file"));
    return fd;
}

static int kernel_file(void)
{
    size_t size = (uintptr_t)guest_code_end - (uintptr_t)guest_code;
    struct {
        Elf64_Ehdr file;
        Elf64_Phdr code;
    } head = {{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
               .e_machine = EM_X86_64,
               .e_entry = 2 * MIB,
               .e_phoff = sizeof(Elf64_Ehdr),
               .e_phentsize = sizeof(Elf64_Phdr),
               .e_phnum = 1},
              {.p_type = PT_LOAD,
               .p_offset = sizeof(head),
               .p_paddr = 2 * MIB,
               .p_filesz = size,
               .p_memsz = size}};
    int fd = new_file();
    require((file_write_all(fd, &head, sizeof(head)) && file_write_all(fd, guest_code, size)) ||
            error_from_errno(&err, "write the guest"));
    return fd;
}

static Cube__VmmReply *read_reply(int connection)
{
    Cube__VmmReply *reply =
        stream_read_message(connection, &cube__vmm_reply__descriptor, SIZE_LIMIT, timeout, &err);
    require(reply && (reply->code == 0 || error_set(&err, ERROR_INTERNAL, "%s", reply->message)));
    return reply;
}

/* Starts the VMM, and prints the first whole line of its console. */
static pid_t start(const char *vmm, Cube__VmmStart *request, int content)
{
    int pair[2] = {-1, -1}, console[2] = {-1, -1};
    require((socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0 &&
             socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, console) == 0) ||
            error_from_errno(&err, "connect to the VMM"));
    const int fds[] = {pair[1],
                       stream_listen("control.sock", &err),
                       stream_listen("vsock.sock", &err),
                       open_file("disk", O_RDONLY),
                       new_file(),
                       content};
    Cube__VmmLayer top = CUBE__VMM_LAYER__INIT;
    top.fd = FD_DISK_TOP;
    Cube__VmmStart whole = *request;
    whole.cpus = 2;
    whole.memory_mb = 64;
    whole.control = FD_CONTROL;
    whole.vsock = FD_VSOCK;
    whole.disk_layers = &(int32_t){FD_DISK};
    whole.n_disk_layers = 1;
    whole.disk_top = &top;
    struct process_options options = {
        .output = console[1], .errors = STDERR_FILENO, .fds = fds, .fd_count = ARRAY_SIZE(fds)};
    pid_t pid = process_start(ARGV(vmm, "run"), &options, &err);
    require(pid > 0 && stream_write_message(pair[0], &whole, timeout, &err));
    message_free(read_reply(pair[0]));

    char text[16] = "";
    require(stream_read(console[0], text, sizeof(text) - 1, timeout, &err));
    const char *line = strchrnul(text, '\n');
    printf("%.4s\n", *line ? line + 1 : text);
    return pid;
}

static pid_t save(const char *vmm)
{
    int raw = new_file();
    require(ftruncate(raw, MIB) == 0 || error_from_errno(&err, "make a disk"));
    require(disk_import(raw, open_file("disk", O_RDWR | O_CREAT | O_EXCL), &err));
    Cube__VmmStart boot = CUBE__VMM_START__INIT;
    boot.kernel = FD_CONTENT;
    pid_t pid = start(vmm, &boot, kernel_file());

    Cube__VmmSave how = CUBE__VMM_SAVE__INIT;
    how.memory_layer = MEMORY_LAYER_ID;
    Cube__VmmRequest request = CUBE__VMM_REQUEST__INIT;
    request.action_case = CUBE__VMM_REQUEST__ACTION_SAVE;
    request.save = &how;
    const int files[] = {new_file(), open_file("memory", O_RDWR | O_CREAT | O_EXCL)};
    int control = stream_connect("control.sock", timeout, &err);
    require(control >= 0 && stream_write_message(control, &request, timeout, &err) &&
            stream_write_fds(control, "", 1, files, ARRAY_SIZE(files), timeout, &err));
    auto_message Cube__VmmReply *reply = read_reply(control);
    require(file_replace("state", reply->saved->state.data, reply->saved->state.len, 0644, &err));
    return pid;
}

static pid_t restore(const char *vmm)
{
    Cube__VmmLayer memory = CUBE__VMM_LAYER__INIT, *layers[] = {&memory};
    memory.id = MEMORY_LAYER_ID;
    memory.fd = FD_CONTENT;
    Cube__VmmStart request = CUBE__VMM_START__INIT;
    auto_free char *state = file_read("state", SIZE_LIMIT, &request.state.len, &err);
    require(state);
    request.state.data = (uint8_t *)state;
    request.memory_layers = layers;
    request.n_memory_layers = 1;
    return start(vmm, &request, open_file("memory", O_RDONLY));
}

static void play(void *context)
{
    char **argv = context;
    timeout = 30000 * time_scale();
    require(chdir(argv[3]) == 0 || error_from_errno(&err, "enter %s", argv[3]));
    kill(text_equal(argv[2], "save") ? save(argv[1]) : restore(argv[1]), SIGKILL);
    unlink("control.sock");
    unlink("vsock.sock");
    exit(0);
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: bare-guest VMM save|restore FOLDER\n", stderr);
        return 2;
    }
    task_run(play, argv);
}

#include "common/loop/fiber.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>
#define STACK_SIZE (1 * MIB)
#else
#define STACK_SIZE (256 * KIB)
#define __sanitizer_start_switch_fiber(state, bottom, size) ((void)(state))
#define __sanitizer_finish_switch_fiber(state, bottom, size) ((void)(state))
#define __asan_unpoison_memory_region(start, size) ((void)0)
#define __lsan_register_root_region(start, size) ((void)0)
#define __lsan_unregister_root_region(start, size) ((void)0)
#endif

#define GUARD_SIZE (64 * KIB)

enum {
    SPARE_FIBERS_MAX = 64,
    SAVED_REGISTERS = 6
};

/* It lives at the top of its own stack. */
struct fiber {
    _Alignas(16) char *stack;
    void *stack_pointer, *caller_stack_pointer;
    const void *caller_stack;
    size_t caller_stack_size;
    void (*function)(void *);
    void *argument;
    bool finished;
};

static struct fiber *spare[SPARE_FIBERS_MAX];
static size_t spare_count, live_count;
static int64_t mappings_max = 65530;

/* swapcontext would cost two system calls a switch, for a signal mask that never changes here. */
void fiber_switch(struct fiber *first_argument, void **save, void *load);
__asm__(".pushsection .text\n"
        ".globl fiber_switch\n"
        ".hidden fiber_switch\n"
        ".type fiber_switch, @function\n"
        "fiber_switch:\n"
        "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rsi)\n"
        "    mov %rdx, %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "    ret\n"
        ".size fiber_switch, . - fiber_switch\n"
        ".popsection");

static void begin(struct fiber *fiber)
{
    __sanitizer_finish_switch_fiber(NULL, &fiber->caller_stack, &fiber->caller_stack_size);
    fiber->function(fiber->argument);
    fiber->finished = true;
    __sanitizer_start_switch_fiber(NULL, fiber->caller_stack, fiber->caller_stack_size);
    fiber_switch(fiber, &fiber->stack_pointer, fiber->caller_stack_pointer);
}

static char *map_stack(void)
{
    char *memory = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED ||
        mprotect(memory + GUARD_SIZE, STACK_SIZE, PROT_READ | PROT_WRITE) < 0) {
        log_error("cannot map a task's stack: %m");
        abort();
    }
    __lsan_register_root_region(memory + GUARD_SIZE, STACK_SIZE);
    return memory + GUARD_SIZE;
}

size_t fiber_room(void)
{
    size_t limit = (size_t)mappings_max / 5 * 2;
    return limit - MIN(live_count, limit);
}

void fiber_measure_room(void)
{
    auto_free char *text = file_read("/proc/sys/vm/max_map_count", KIB, NULL, NULL);
    if (text)
        text_to_int(text_trim(text), 1, INT32_MAX, &mappings_max);
}

struct fiber *fiber_new(void (*function)(void *), void *argument)
{
    live_count++;
    char *stack = spare_count ? spare[--spare_count]->stack : map_stack();
    struct fiber *fiber = (struct fiber *)(stack + STACK_SIZE) - 1;
    /* The frame that fiber_switch pops, under a return address that ends a backtrace. */
    uintptr_t *frame = (uintptr_t *)fiber;
    *--frame = 0;
    *--frame = (uintptr_t)begin;
    for (int i = 0; i < SAVED_REGISTERS; i++)
        *--frame = 0;
    *fiber = (struct fiber){
        .stack = stack, .stack_pointer = frame, .function = function, .argument = argument};
    return fiber;
}

static void unmap_stack(char *stack)
{
    __lsan_unregister_root_region(stack, STACK_SIZE);
    munmap(stack - GUARD_SIZE, GUARD_SIZE + STACK_SIZE);
}

static void release(struct fiber *fiber)
{
    live_count--;
    __asan_unpoison_memory_region(fiber->stack_pointer,
                                  (size_t)((char *)fiber - (char *)fiber->stack_pointer));
    if (spare_count < SPARE_FIBERS_MAX)
        spare[spare_count++] = fiber;
    else
        unmap_stack(fiber->stack);
}

void fiber_free_spares(void)
{
    while (spare_count)
        unmap_stack(spare[--spare_count]->stack);
}

bool fiber_resume(struct fiber *fiber)
{
    void *sanitizer_state = NULL;
    __sanitizer_start_switch_fiber(&sanitizer_state, fiber->stack, STACK_SIZE);
    fiber_switch(fiber, &fiber->caller_stack_pointer, fiber->stack_pointer);
    __sanitizer_finish_switch_fiber(sanitizer_state, NULL, NULL);
    if (!fiber->finished)
        return true;
    release(fiber);
    return false;
}

void fiber_suspend(struct fiber *fiber)
{
    void *sanitizer_state = NULL;
    __sanitizer_start_switch_fiber(&sanitizer_state, fiber->caller_stack, fiber->caller_stack_size);
    fiber_switch(fiber, &fiber->stack_pointer, fiber->caller_stack_pointer);
    __sanitizer_finish_switch_fiber(sanitizer_state, &fiber->caller_stack,
                                    &fiber->caller_stack_size);
}

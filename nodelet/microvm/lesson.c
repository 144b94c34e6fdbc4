#include "nodelet/microvm/lesson.h"

#include "common/base/alloc.h"
#include "nodelet/microvm/vmm.h"

enum {
    /* Two for each page that an honest VMM lists. Every later copy holds them in the nodelet. */
    NUMBERS_MAX = 2 * (32768 + 1024)
};

struct lesson {
    const char *checkpoint, *envd_version;
    Cube__VmmWorkingSet *working_set;
};

void lesson_keep_common(Cube__VmmWorkingSet *set, const Cube__VmmWorkingSet *earlier)
{
    auto_free uint32_t *runs = set->written;
    size_t count = set->n_written;
    set->written = xcalloc(count + earlier->n_written + 1, sizeof(*runs));
    set->n_written = 0;
    for (size_t i = 0, j = 0; i + 1 < count && j + 1 < earlier->n_written;) {
        const uint32_t *a = runs + i, *b = earlier->written + j;
        uint32_t a_end = a[0] + a[1], b_end = b[0] + b[1];
        uint32_t first = MAX(a[0], b[0]), end = MIN(a_end, b_end);
        if (first < end) {
            set->written[set->n_written++] = first;
            set->written[set->n_written++] = end - first;
        }
        *(a_end < b_end ? &i : &j) += 2;
    }
}

static bool store(void *argument, struct error *err)
{
    const struct lesson *lesson = argument;
    auto_message Cube__MicrovmRecord *record = record_load(lesson->checkpoint, err);
    if (!record)
        return false;
    if (lesson->working_set && record->working_set)
        lesson_keep_common(lesson->working_set, record->working_set);
    Cube__MicrovmRecord learnt = *record;
    learnt.working_set = lesson->working_set;
    learnt.envd_version = (char *)lesson->envd_version;
    return record_save(&learnt, lesson->checkpoint, true, err);
}

bool lesson_learn(struct machine *machine, const char *checkpoint, struct error *err)
{
    Cube__VmmRequest request = CUBE__VMM_REQUEST__INIT;
    request.action_case = CUBE__VMM_REQUEST__ACTION_WORKING_SET;
    request.working_set = true;
    auto_message Cube__VmmReply *reply = vmm_call(machine, &request, NULL, 0, err);
    if (!reply)
        return false;
    const Cube__VmmWorkingSet *set = reply->working_set;
    if (set && (set->n_read + set->n_written > NUMBERS_MAX || set->base.n_unknown_fields > 0))
        return error_set(err, ERROR_INTERNAL, "the VMM's working set makes no sense");
    struct lesson lesson = {checkpoint, machine->envd_version, reply->working_set};
    return task_offload(store, &lesson, err);
}

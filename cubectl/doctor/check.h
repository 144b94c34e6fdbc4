/* One thing that `cubectl doctor` looks at. */
#pragma once

#include "common/base/error.h"

enum verdict {
    VERDICT_OK,
    VERDICT_SKIPPED,
    VERDICT_WARNING, /* it works, but not as well or as safely as it could */
    VERDICT_FAILURE,
};

struct finding {
    enum verdict verdict;
    char detail[ERROR_MESSAGE_MAX];
    char fix[ERROR_MESSAGE_MAX];
};

/* What must hold for a check to mean anything. */
enum check_needs {
    NEEDS_NOTHING,
    NEEDS_NODE, /* this machine runs sandboxes, or could */
    NEEDS_HOME, /* it has a cluster's home, and we are root */
    NEEDS_API,  /* we have the address of a cluster, and a key */
};

struct check {
    const char *name;
    enum check_needs needs;
    void (*run)(struct finding *finding);
};

/* Each ends with an empty row. */
extern const struct check host_checks[], home_checks[], cluster_checks[];

/* Says what was found, unless something worse has been. `fix` may be NULL. */
void finding_set(struct finding *finding, enum verdict verdict, const char *fix, const char *format,
                 ...) printf_like(4, 5);

#define found_ok(finding, ...) finding_set(finding, VERDICT_OK, NULL, __VA_ARGS__)
#define found_nothing(finding, ...) finding_set(finding, VERDICT_SKIPPED, NULL, __VA_ARGS__)
#define found_warning(finding, fix, ...) finding_set(finding, VERDICT_WARNING, fix, __VA_ARGS__)
#define found_failure(finding, fix, ...) finding_set(finding, VERDICT_FAILURE, fix, __VA_ARGS__)

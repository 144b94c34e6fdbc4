#include "common/bundle/ref.h"

#include "common/base/alloc.h"
#include "common/base/message.h"

Cube__BundleRef bundle_ref(Cube__BundleRef__Kind kind, const char *id)
{
    Cube__BundleRef ref = CUBE__BUNDLE_REF__INIT;
    ref.kind = kind;
    ref.id = (char *)id;
    return ref;
}

const char *bundle_kind_name(Cube__BundleRef__Kind kind)
{
    static const char *const names[] = {
        [BUNDLE_KIND(TEMPLATE)] = "template",
        [BUNDLE_KIND(CHECKPOINT)] = "snapshot",
        [BUNDLE_KIND(SANDBOX)] = "sandbox",
        [BUNDLE_KIND(VOLUME)] = "volume",
    };
    return (size_t)kind < ARRAY_SIZE(names) ? names[kind] : NULL;
}

Cube__BundleCopies *bundle_copies_new(void)
{
    return message_copy(&(Cube__BundleCopies)CUBE__BUNDLE_COPIES__INIT);
}

void bundle_copies_add(Cube__BundleCopies *list, Cube__BundleRef__Kind kind, const char *id)
{
    Cube__BundleRef ref = bundle_ref(kind, id);
    Cube__BundleCopy copy = CUBE__BUNDLE_COPY__INIT;
    copy.bundle = &ref;
    array_append(list->copies, list->n_copies, message_copy(&copy));
}

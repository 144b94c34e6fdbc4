#include "nodelet/service/offer.h"

#include "common/base/alloc.h"
#include "common/base/cpu.h"
#include "common/base/text.h"
#include "nodelet/backend/backend.h"
#include "nodelet/config/capacity.h"
#include "nodelet/config/settings.h"
#include "nodelet/template/template.h"

static Cube__Pair *label_of(const char *text)
{
    Cube__Pair *label = xnew(Cube__Pair);
    cube__pair__init(label);
    label->key = xstrndup(text, strcspn(text, "="));
    label->value = strchr(text, '=') + 1;
    return label;
}

void offer_describe(Cube__NodeInfo *info)
{
    info->backend = (char *)backend_offered(0)->name;
    info->keeps_memory = backend_offered(0)->keeps_memory;
    for (size_t i = 1; backend_offered(i); i++)
        array_append(info->other_backends, info->n_other_backends,
                     (char *)backend_offered(i)->name);
    info->cpus = (uint32_t)settings()->cpus;
    info->memory_mb = (uint64_t)settings()->memory / MIB;
    info->disk_mb = capacity_disk_mb();
    info->max_sandboxes = (uint32_t)settings()->max_sandboxes;
    info->max_starting = (uint32_t)settings()->max_starting;
    info->cpu_features = cpu_features();
    for (size_t i = 0; i < settings()->labels.count; i++)
        array_append(info->labels, info->n_labels, label_of(settings()->labels.items[i]));
}

static void add_template(const char *id, void *context)
{
    Cube__NodeReport *report = context;
    array_append(report->template_ids, report->n_template_ids, xstrdup(id));
}

void offer_take_stock(Cube__NodeReport *report)
{
    Cube__NodeSupply memory = capacity_host_memory(), disk = capacity_host_disk();
    report->memory = message_copy(&memory);
    report->disk = message_copy(&disk);
    template_each(add_template, report);
    builtin_each(add_template, report);
}

/* Templates and builds as E2B's API shows them. */
#pragma once

#include "common/base/json.h"
#include "proto/template.pb-c.h"

const char *template_view_state(Cube__BuildState state);
json_t *template_view_names(const Cube__TemplateRecord *record);
/* The template with its first build's size and state. */
json_t *template_view(const Cube__TemplateRecord *record);
/* With those of the record's tags that stand for it. */
json_t *template_view_build(const Cube__TemplateRecord *record, const Cube__TemplateBuild *build);
json_t *template_view_log_entry(const Cube__BuildLogEntry *entry);

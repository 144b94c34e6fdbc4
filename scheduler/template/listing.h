/* The catalogue's tables, and how to read a template from them. Nothing here waits. */
#pragma once

#include "scheduler/template/catalogue.h"

#define DEFAULT_TAG "default"

/* One template. */
struct listing {
    char id[CATALOGUE_ID_SIZE];
    char team[CATALOGUE_ID_SIZE]; /* "" for a built-in */
    char name[CATALOGUE_ID_SIZE];
    char tag[CATALOGUE_ID_SIZE]; /* the one in the reference that found it, or "" */
    bool is_public;
    int64_t created_at, updated_at;
};

bool listing_migrate(struct error *err);

/* Finds a template that the team may use, by a reference as catalogue.h describes it. */
bool listing_find(const char *team, const char *reference, struct listing *listing,
                  struct error *err);
/* The same for one that it may change: another's is ERROR_FORBIDDEN. */
bool listing_find_own(const char *team, const char *reference, struct listing *listing,
                      struct error *err);
/* The finished build that the listing's tag stands for. */
bool listing_build(const struct listing *listing, struct catalogue_entry *entry, struct error *err);

/* What `team` may know of the template, on the heap (auto_message), or NULL. Unless `whole` is set
 * it has one build at most, and no tags. */
Cube__TemplateRecord *listing_describe(const struct listing *listing, const char *team, bool whole,
                                       struct error *err);

/* Fails with ERROR_INVALID unless the text can be a name or a tag. `what` says which. */
bool listing_check_name(const char *what, const char *text, struct error *err);

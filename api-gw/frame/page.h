/* Lists in pages: `limit` and `nextToken` in, X-Next-Token out. */
#pragma once

#include "api-gw/frame/route.h"
#include "proto/control.pb-c.h"

enum {
    PAGE_DEFAULT = 100,
    PAGE_MAX = 1000,
};

struct page {
    uint32_t limit;
    Cube__PageMark *after; /* NULL on the first page; it points into this struct and the request */
    Cube__PageMark mark;
};

bool page_read(const struct api_request *request, struct page *page, struct error *err);
/* `next` is NULL on the last page. */
void page_announce(struct api_request *request, const Cube__PageMark *next);

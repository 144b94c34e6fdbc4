#include "api-gw/frame/page.h"

#include "common/base/alloc.h"
#include "common/base/text.h"

/* A token is "TIME.ID". */
static bool read_token(const char *token, Cube__PageMark *mark)
{
    const char *dot = strchr(token, '.');
    auto_free char *time = dot ? xstrndup(token, (size_t)(dot - token)) : NULL;
    mark->id = dot ? (char *)dot + 1 : "";
    return time && text_to_int(time, 0, INT64_MAX, &mark->time) && text_is_name(mark->id, 128);
}

bool page_read(const struct api_request *request, struct page *page, struct error *err)
{
    int64_t limit = PAGE_DEFAULT;
    if (!api_query_int(request, "limit", 1, PAGE_MAX, &limit, err))
        return false;
    *page = (struct page){.limit = (uint32_t)limit, .mark = CUBE__PAGE_MARK__INIT};
    const char *token = api_query(request, "nextToken");
    if (text_empty(token))
        return true;
    page->after = &page->mark;
    return read_token(token, &page->mark) ||
           error_set(err, ERROR_INVALID, "nextToken is not one that this server gave out");
}

void page_announce(struct api_request *request, const Cube__PageMark *next)
{
    if (!next)
        return;
    auto_free char *token = xasprintf("%jd.%s", (intmax_t)next->time, next->id);
    api_reply_header(request, "X-Next-Token", token);
}

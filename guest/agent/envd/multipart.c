#include "guest/agent/envd/multipart.h"

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"
#include "common/http/url.h"

#define DISPOSITION "\r\nContent-Disposition:"

enum {
    BUFFER_SIZE = 256 << 10
};

struct multipart {
    multipart_source *source;
    void *context;
    char *delimiter; /* "\r\n--BOUNDARY" */
    char *name, *filename;
    struct multipart_part part;
    size_t start, end; /* what is buffered */
    size_t clear;      /* how much of that is known to be content */
    char buffer[BUFFER_SIZE];
};

/* Takes a token or a quoted string from *cursor. A backslash escapes only a quote or itself, since
 * browsers send it bare. */
static char *take_value(const char **cursor)
{
    const char *c = *cursor;
    if (*c != '"') {
        *cursor += strcspn(c, "; \t\r");
        return xstrndup(c, (size_t)(*cursor - c));
    }
    char *value = xcalloc(strlen(c), 1), *out = value;
    for (c++; *c && *c != '"'; c++) {
        if (*c == '\\' && (c[1] == '"' || c[1] == '\\'))
            c++;
        *out++ = *c;
    }
    *cursor = c + (*c == '"');
    return value;
}

/* The value of `name` in `type; a=1; b="2"`, on the heap, or NULL. */
static char *parameter(const char *field, const char *name)
{
    for (const char *c = strchr(field, ';'); c; c = strchr(c, ';')) {
        c += strspn(c, "; \t");
        size_t length = strcspn(c, "=;");
        bool wanted = length == strlen(name) && strncasecmp(c, name, length) == 0;
        if (c[length] != '=')
            continue;
        c += length + 1;
        char *value = take_value(&c);
        if (wanted)
            return value;
        free(value);
    }
    return NULL;
}

/* HTML forms, and so the SDKs, write these three characters of a file name as escapes. */
static void restore_escaped(char *name)
{
    static const char escapes[][2][4] = {{"%22", "\""}, {"%0A", "\n"}, {"%0D", "\r"}};
    char *out = name;
    for (const char *c = name; *c; c++) {
        char next = *c;
        for (size_t i = 0; next == '%' && i < ARRAY_SIZE(escapes); i++)
            if (text_after(c, escapes[i][0])) {
                next = escapes[i][1][0];
                c += 2;
            }
        *out++ = next;
    }
    *out = '\0';
}

static char *read_filename(const char *field)
{
    auto_free char *extended = parameter(field, "filename*"); /* CHARSET'LANGUAGE'ENCODED */
    const char *encoded = extended ? strrchr(extended, '\'') : NULL;
    if (encoded)
        return url_decode(encoded + 1, strlen(encoded + 1), false);
    char *name = parameter(field, "filename");
    if (name)
        restore_escaped(name);
    return name;
}

struct multipart *multipart_new(const char *content_type, multipart_source *source, void *context,
                                struct error *err)
{
    auto_free char *boundary = parameter(content_type, "boundary");
    if (text_empty(boundary) || strlen(boundary) > MULTIPART_BOUNDARY_MAX) {
        error_format(err, ERROR_INVALID, "the form's Content-Type has no usable boundary");
        return NULL;
    }
    struct multipart *form = xmalloc(sizeof(*form));
    memset(form, 0, offsetof(struct multipart, buffer));
    form->source = source;
    form->context = context;
    form->delimiter = xasprintf("\r\n--%s", boundary);
    /* With this the first delimiter looks like the rest, and any preamble like a part. */
    form->end = strlen("\r\n");
    memcpy(form->buffer, "\r\n", form->end);
    return form;
}

void multipart_free(struct multipart *form)
{
    free(form->delimiter);
    free(form->name);
    free(form->filename);
    free(form);
}

static bool read_more(struct multipart *form, struct error *err)
{
    memmove(form->buffer, form->buffer + form->start, form->end - form->start);
    form->end -= form->start;
    form->start = 0;
    ssize_t count =
        form->source(form->buffer + form->end, BUFFER_SIZE - form->end, form->context, err);
    if (count == 0)
        return error_set(err, ERROR_INVALID, "the form ends before its closing boundary");
    form->end += (size_t)MAX(count, 0);
    return count > 0;
}

static const char *find(const struct multipart *form, const char *text)
{
    return memmem(form->buffer + form->start, form->end - form->start, text, strlen(text));
}

ssize_t multipart_read(void *data, size_t size, void *context, struct error *err)
{
    struct multipart *form = context;
    while (form->clear == 0) {
        const char *delimiter = find(form, form->delimiter);
        size_t buffered = form->end - form->start, reserve = strlen(form->delimiter) - 1;
        if (delimiter == form->buffer + form->start)
            return 0;
        if (delimiter)
            form->clear = (size_t)(delimiter - form->buffer) - form->start;
        else if (buffered > reserve)
            form->clear = buffered - reserve;
        else if (!read_more(form, err))
            return -1;
    }
    size_t count = MIN(size, form->clear);
    if (data)
        memcpy(data, form->buffer + form->start, count);
    form->start += count;
    form->clear -= count;
    return (ssize_t)count;
}

static bool read_head(struct multipart *form, struct error *err)
{
    const char *blank;
    while (!(blank = find(form, "\r\n\r\n")) && form->end - form->start <= MULTIPART_HEAD_MAX)
        if (!read_more(form, err))
            return false;
    size_t length = blank ? (size_t)(blank - form->buffer) - form->start : SIZE_MAX;
    if (length > MULTIPART_HEAD_MAX)
        return error_set(err, ERROR_INVALID, "a part of the form has over %d bytes of headers",
                         MULTIPART_HEAD_MAX);
    auto_free char *head = xstrndup(form->buffer + form->start, length);
    form->start += length + strlen("\r\n\r\n");

    free(take_pointer(&form->name));
    free(take_pointer(&form->filename));
    char *field = strcasestr(head, DISPOSITION);
    if (field) {
        field += strlen(DISPOSITION);
        field[strcspn(field, "\r")] = '\0';
        form->name = parameter(field, "name");
        form->filename = read_filename(field);
    }
    form->part = (struct multipart_part){form->name, form->filename};
    return true;
}

bool multipart_next(struct multipart *form, const struct multipart_part **part, struct error *err)
{
    *part = NULL;
    for (ssize_t count; (count = multipart_read(NULL, SIZE_MAX, form, err)) != 0;)
        if (count < 0)
            return false;
    size_t length = strlen(form->delimiter);
    while (form->end - form->start < length + strlen("--"))
        if (!read_more(form, err))
            return false;
    if (memcmp(form->buffer + form->start + length, "--", 2) == 0)
        return true;
    form->start += length;
    if (!read_head(form, err))
        return false;
    *part = &form->part;
    return true;
}

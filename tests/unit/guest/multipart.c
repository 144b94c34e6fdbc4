#include "guest/agent/envd/multipart.h"

#include <criterion/criterion.h>
#include <stdio.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/text.h"

#define TYPE "multipart/form-data; charset=\"a;boundary=no\"; Boundary=\"--b\""

enum {
    PARTS_MAX = 4,
    CONTENT_MAX = 300
};

struct trickle {
    const char *data;
    size_t left;
    unsigned seed;
};

struct parsed {
    size_t count, sizes[PARTS_MAX];
    char names[PARTS_MAX][64], contents[PARTS_MAX][CONTENT_MAX];
};

static ssize_t read_a_little(void *data, size_t size, void *context, struct error *err)
{
    (void)err;
    struct trickle *source = context;
    size_t wanted = 1 + (size_t)rand_r(&source->seed) % 40;
    size_t count = MIN(MIN(size, source->left), wanted);
    memcpy(data, source->data, count);
    source->data += count;
    source->left -= count;
    return (ssize_t)count;
}

static bool parse(const char *body, size_t size, unsigned seed, struct parsed *out,
                  struct error *err)
{
    struct trickle source = {body, size, seed};
    struct multipart *form = multipart_new(TYPE, read_a_little, &source, err);
    const struct multipart_part *part;
    bool whole;
    *out = (struct parsed){0};
    while ((whole = multipart_next(form, &part, err)) && part && out->count < PARTS_MAX) {
        size_t i = out->count++;
        text_copy(out->names[i], sizeof(out->names[i]), part->filename ? part->filename : "");
        for (ssize_t count = 1; count > 0; out->sizes[i] += (size_t)MAX(count, 0))
            count = multipart_read(out->contents[i] + out->sizes[i], CONTENT_MAX - out->sizes[i],
                                   form, err);
    }
    multipart_free(form);
    return whole;
}

/* Contents are made of pieces of the delimiter, to come as near to it as can be. */
static char *make_form(unsigned *seed, struct parsed *expected, size_t *size)
{
    static const char *const pieces[] = {"\r\n---", "\r\n----c", "\r", "x", "----bx", "\r\n\r\n"};
    char *body;
    FILE *out = open_memstream(&body, size);
    *expected = (struct parsed){.count = (size_t)rand_r(seed) % PARTS_MAX};
    fputs(rand_r(seed) % 2 ? "preamble\r\n" : "", out);
    for (size_t i = 0; i < expected->count; i++) {
        char *content = expected->contents[i];
        for (int n = rand_r(seed) % 12; n > 0; n--) {
            size_t used = strlen(content);
            text_copy(content + used, CONTENT_MAX - used,
                      pieces[rand_r(seed) % ARRAY_SIZE(pieces)]);
            if (strstr(content, "\r\n----b"))
                memset(content + used, 0, CONTENT_MAX - used);
        }
        expected->sizes[i] = strlen(content);
        text_format(expected->names[i], sizeof(expected->names[i]), "a/%zu", i);
        fprintf(out, "----b\r\ncontent-disposition: form-data; filename=\"a/%zu\"\r\n\r\n%s\r\n", i,
                content);
    }
    fputs("----b--", out);
    fclose(out);
    return body;
}

Test(multipart, gives_the_same_parts_however_the_bytes_arrive_and_notices_a_cut)
{
    for (unsigned round = 0, seed = 1; round < 300; round++) {
        struct parsed expected, got;
        struct error err;
        size_t size;
        auto_free char *body = make_form(&seed, &expected, &size);
        cr_assert(parse(body, size, round, &got, &err), "round %u: %s", round, err.message);
        cr_assert(memcmp(&expected, &got, sizeof(got)) == 0, "round %u", round);

        cr_assert_not(parse(body, (size_t)rand_r(&seed) % size, round, &got, &err));
        cr_assert_eq(err.code, ERROR_INVALID);
    }
}

Test(multipart, reads_file_names_as_clients_write_them)
{
    static const char *const cases[][2] = {
        {"filename=plain.txt", "plain.txt"},
        {"name=\"a;filename=x\"; filename=\"a; b\"", "a; b"},
        {"filename=\"q%22uote%0A100%\"", "q\"uote\n100%"},
        {"filename=\"a\\\"b\\\\c\\d\"", "a\"b\\c\\d"},
        {"filename=\"x\"; filename*=UTF-8''%C3%A9", "\xc3\xa9"},
        {"filename=\"open", "open"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        auto_free char *body = xasprintf(
            "----b\r\nX: y\r\nContent-Disposition: form-data; %s\r\nZ: z\r\n\r\n\r\n----b--",
            cases[i][0]);
        struct parsed got;
        cr_assert(parse(body, strlen(body), 1, &got, NULL));
        cr_assert_str_eq(got.names[0], cases[i][1]);
    }
}

Test(multipart, refuses_endless_headers_and_a_missing_boundary)
{
    struct parsed got;
    struct error err;
    auto_free char *body = xasprintf("----b\r\nX: %*s\r\n\r\n\r\n----b--", MULTIPART_HEAD_MAX, "");
    cr_assert_not(parse(body, strlen(body), 1, &got, &err));
    cr_assert(strstr(err.message, "headers"));
    cr_assert_null(multipart_new("multipart/form-data; boundary=", read_a_little, NULL, &err));
}

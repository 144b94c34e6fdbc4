#include "vswitch/egress/mask.h"

#include <criterion/criterion.h>

#include "common/base/cleanup.h"
#include "common/base/macros.h"

enum {
    TEXTS = 2,
    STREAM_SIZE = 200
};

static void fill(char *text, size_t length, unsigned *seed)
{
    for (size_t i = 0; i < length; i++)
        text[i] = "aaaaabb\n"[rand_r(seed) % 8];
    text[length] = '\0';
}

Test(mask, covers_each_occurrence_and_nothing_else_however_the_stream_is_cut)
{
    unsigned seed = 1;
    for (int round = 0; round < 2000; round++) {
        char stream[STREAM_SIZE + 1], expected[STREAM_SIZE + 1], got[STREAM_SIZE + 1] = "";
        fill(stream, STREAM_SIZE, &seed);
        memcpy(expected, stream, sizeof(stream));
        auto_cleanup(mask_clear) struct mask mask = {0};
        for (int i = 0; i < TEXTS; i++) {
            char text[16];
            fill(text, 1 + (size_t)rand_r(&seed) % 10, &seed);
            mask_add(&mask, text);
            for (const char *at = stream; (at = strstr(at, text)); at++)
                memset(expected + (at - stream), '*', strlen(text));
        }
        for (size_t taken = 0, piece = 1; piece > 0; taken += piece) {
            size_t wanted = 1 + (size_t)rand_r(&seed) % 20;
            size_t size = piece = MIN(wanted, STREAM_SIZE - taken);
            const char *passed = mask_filter(&mask, stream + taken, &size);
            strncat(got, passed, size);
        }
        cr_assert_str_eq(got, expected, "round %d", round);
    }
}

static size_t passed_of(const char *stream)
{
    auto_cleanup(mask_clear) struct mask mask = {0};
    mask_add(&mask, "sk-12345");
    size_t size = strlen(stream);
    mask_filter(&mask, stream, &size);
    return size;
}

Test(mask, passes_whole_lines_at_once_and_holds_as_much_of_a_good_guess_as_of_a_bad_one)
{
    cr_assert_eq(passed_of("data: s\n\n"), 9);
    cr_assert_eq(passed_of("the key is sk-1"), 8);
    cr_assert_eq(passed_of("the key is xyz9"), 8);
}

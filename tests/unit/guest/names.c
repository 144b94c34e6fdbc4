#include <criterion/criterion.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/encoding.h"
#include "common/channel/sha256.h"
#include "guest/agent/file/path.h"

static const struct accounts accounts = {
    .users = "# a comment\n\nbroken:x\nroot:x:0:0::/root:/bin/sh\nann:x:1000:100:Ann:/home/ann:\n"
             "bare:x:7:7",
    .groups = "users:x:100:\nsudo:x:27:annie,ann\nother:x:28:annie\n",
};

Test(accounts, finds_users_as_images_name_them)
{
    struct account account;
    struct error err;
    cr_assert(accounts_find(&accounts, "ann", &account, &err));
    cr_assert(account.uid == 1000 && account.gid == 100 && account.group_count == 2);
    cr_assert_eq(account.groups[1], 27);
    cr_assert(accounts_find(&accounts, "1000:sudo", &account, &err));
    cr_assert_str_eq(account.home, "/home/ann");
    cr_assert_eq(account.gid, 27);
    cr_assert(accounts_find(&accounts, "5:6", &account, &err));
    cr_assert(account.uid == 5 && account.gid == 6);
    cr_assert(accounts_find(&accounts, "bare", &account, &err));
    cr_assert_str_eq(account.home, "/");
    cr_assert(accounts_find(&(struct accounts){"", ""}, "root", &account, &err));

    static const char *const unknown[] = {"an", "broken", "ann:none", "", "-1", "4294967295"};
    for (size_t i = 0; i < ARRAY_SIZE(unknown); i++) {
        cr_assert_not(accounts_find(&accounts, unknown[i], &account, &err), "%s", unknown[i]);
        cr_assert_eq(err.code, ERROR_UNAUTHENTICATED);
    }
}

Test(path, resolves_against_home_and_directory)
{
    static const char *const cases[][3] = {
        {"", "", "/home/u"},       {"", "/work", "/work"},     {"", "sub", "/home/u/sub"},
        {"~", "/work", "/home/u"}, {"~/a/", "", "/home/u/a"},  {"./a//b", "/work", "/home/u/a/b"},
        {"//.", "", "/"},          {"/a/../b", "", "/a/../b"}, {"a~", "", "/home/u/a~"},
    };
    char out[PATH_MAX];
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cr_assert(path_resolve(cases[i][0], "/home/u", cases[i][1], out, NULL));
        cr_assert_str_eq(out, cases[i][2]);
    }
    auto_free char *longest = xasprintf("/%0*d", PATH_MAX - 2, 0);
    cr_assert(path_resolve(longest, "/", "", out, NULL));
    cr_assert_not(path_resolve(longest + 1, "/h", "", out, NULL));
    cr_assert_not(path_resolve("~root", "/", "", out, NULL));
}

Test(sha256, matches_the_examples_of_fips_180)
{
    static const char *const cases[][2] = {
        {"", "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"},
        {"abc", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"},
        {"abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq",
         "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1"},
        {"abcdefghbcdefghicdefghijdefghijkefghijklfghijklmghijklmnhijklmnoijklmnopjklmnopqklmnopqr"
         "lmnopqrsmnopqrstnopqrstu",
         "cf5b16a778af8380036ce59e7b0492370b249b11e8f07a51afac45037afee9d1"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        uint8_t digest[SHA256_SIZE];
        char hex[HEX_SIZE(SHA256_SIZE)];
        sha256(cases[i][0], strlen(cases[i][0]), digest);
        hex_encode(hex, digest, sizeof(digest));
        cr_assert_str_eq(hex, cases[i][1]);
    }
}

#include <criterion/criterion.h>

#include "common/base/alloc.h"
#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "scheduler/secret/vault.h"

Test(vault, a_value_opens_only_whole_for_its_team_and_with_its_key)
{
    char folder[] = "/tmp/cube-vault-XXXXXX";
    cr_assert(mkdtemp(folder));
    auto_free char *path = xasprintf("%s/key", folder);
    struct error err;
    cr_assert(vault_open(path, false, &err));
    ProtobufCBinaryData sealed = vault_seal("ours", "sesame");
    auto_free uint8_t *bytes = sealed.data;

    cr_assert(vault_open(path, true, &err));
    auto_free char *value = vault_unseal("ours", bytes, sealed.len, &err);
    cr_assert_str_eq(value, "sesame");
    cr_assert_null(vault_unseal("theirs", bytes, sealed.len, &err));
    for (size_t i = 0; i < sealed.len; i++) {
        cr_assert_null(vault_unseal("ours", bytes, i, &err));
        bytes[i] ^= 1;
        cr_assert_null(vault_unseal("ours", bytes, sealed.len, &err));
        bytes[i] ^= 1;
    }

    cr_assert_eq(unlink(path), 0);
    cr_assert_not(vault_open(path, true, &err), "a lost key must not be replaced in silence");
    cr_assert(vault_open(path, false, &err));
    cr_assert_null(vault_unseal("ours", bytes, sealed.len, &err));
    cr_assert(tree_remove(folder, &err));
}

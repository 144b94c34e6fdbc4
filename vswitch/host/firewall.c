#include "vswitch/host/firewall.h"

#include "common/base/alloc.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/loop/process.h"
#include "common/net/range.h"
#include "common/net/settings.h"
#include "vswitch/bpf/layout.h"

enum {
    NFT_TIMEOUT_MS = 30000
};

/* The eBPF programs decide what passes. The first chain only covers the moment between the host
 * getting a new address and their learning of it, and a daemon that gives them a false range. */
static const char chains[] =
    "  chain guard {\n"
    "    type filter hook prerouting priority mangle;\n"
    "    iifname != { $link, lo } ip daddr $range drop\n"
    "    iifname $link ip saddr != $range drop\n"
    "    iifname $link ip daddr != $own fib daddr type { local, broadcast } drop\n"
    "  }\n"
    "  chain forward {\n"
    "    type filter hook forward priority mangle;\n"
    "    iifname != $link oifname != $link return\n"
    "    tcp flags syn tcp option maxseg size set rt mtu\n"
    "    ct state established,related return\n"
    "    iifname != $link drop\n"
    /* What is not tracked is not masqueraded either. */
    "    ct state invalid drop\n"
    "    ip daddr $probe ip ttl set $probe_ttl\n"
    "  }\n"
    "  chain masq {\n"
    "    type nat hook postrouting priority srcnat;\n"
    "    ip saddr $range oifname != { $link, lo } masquerade\n"
    "  }\n";

static const char *find_nft(void)
{
    if (process_available("nft"))
        return "nft";
    return file_exists("/usr/sbin/nft") ? "/usr/sbin/nft" : NULL;
}

/* Runs `rules` after removing the table, in one transaction. */
static bool replace_table(const char *name, const char *rules, struct error *err)
{
    if (!find_nft())
        return error_set(err, ERROR_UNSUPPORTED, "nft is missing: install nftables");
    auto_free char *script = xasprintf("table ip %s\ndelete table ip %s\n%s", name, name, rules);
    return process_run(ARGV(find_nft(), script), NULL, NFT_TIMEOUT_MS * time_scale(), NULL, err) ||
           error_prefix(err, "write the nftables table %s", name);
}

/* The gateway's address, and each single address that the operator has allowed. */
static void print_own_addresses(FILE *out, uint32_t base)
{
    char text[RANGE_TEXT_SIZE];
    fprintf(out, "define own = { %s", address_format(base | SLOT_GATEWAY, text));
    for (size_t i = 0; i < network_settings()->allow.count; i++) {
        struct range range;
        if (range_parse(network_settings()->allow.items[i], &range) && range.length == 32)
            fprintf(out, ", %s", range_format(range, text));
    }
    fputs(" }\n", out);
}

bool firewall_install(const char *gateway, uint32_t base, struct error *err)
{
    auto_free char *rules = NULL;
    size_t size;
    FILE *out = open_memstream(&rules, &size);
    if (!out)
        return error_from_errno(err, "write the nftables table");
    char text[RANGE_TEXT_SIZE];
    fprintf(out, "define link = \"%s\"\n", gateway);
    fprintf(out, "define range = %s/16\n", address_format(base, text));
    fprintf(out, "define probe = %s\n", address_format(base | SLOT_PROBE_TO, text));
    fprintf(out, "define probe_ttl = %d\n", FIREWALL_PROBE_TTL);
    print_own_addresses(out, base);
    fprintf(out, "table ip %s {\n%s}\n", gateway, chains);
    fclose(out);
    return replace_table(gateway, rules, err);
}

bool firewall_remove(const char *gateway, struct error *err)
{
    return !find_nft() || replace_table(gateway, "", err);
}

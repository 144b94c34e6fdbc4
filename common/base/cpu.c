#include "common/base/cpu.h"

#include "common/base/cleanup.h"
#include "common/base/text.h"

/* The places are stored and cross the wire: add new names at the end. */
static const char *const feature_names[] = {
    "GenuineIntel", "AuthenticAMD",  "ssse3",
    "sse4_1",       "sse4_2",        "popcnt",
    "aes",          "pclmulqdq",     "avx",
    "f16c",         "fma",           "movbe",
    "bmi1",         "bmi2",          "avx2",
    "adx",          "rdrand",        "rdseed",
    "sha_ni",       "xsaveopt",      "xsavec",
    "xsaves",       "fsgsbase",      "clflushopt",
    "clwb",         "pku",           "rdpid",
    "gfni",         "vaes",          "vpclmulqdq",
    "avx_vnni",     "avx512f",       "avx512dq",
    "avx512cd",     "avx512bw",      "avx512vl",
    "avx512ifma",   "avx512vbmi",    "avx512_vbmi2",
    "avx512_vnni",  "avx512_bitalg", "avx512_vpopcntdq",
    "avx512_bf16",  "avx512_fp16",   "amx_tile",
    "amx_int8",     "amx_bf16",
};

_Static_assert(ARRAY_SIZE(feature_names) <= 64, "a set of features is one word");

/* The union of what `judge` makes of each word that describes the first CPU. */
static uint64_t survey(uint64_t (*judge)(const char *word))
{
    auto_fclose FILE *info = fopen("/proc/cpuinfo", "re");
    auto_free char *line = NULL;
    size_t room = 0;
    uint64_t found = 0;
    while (info && getline(&line, &room, info) > 1) {
        if (!text_after(line, "flags") && !text_after(line, "vendor_id"))
            continue;
        for (char *rest = line, *word; (word = strsep(&rest, " \n"));)
            found |= judge(word);
    }
    return found;
}

static uint64_t is_virtualisation(const char *word)
{
    return text_equal(word, "vmx") || text_equal(word, "svm");
}

bool cpu_offers_kvm(void)
{
    return survey(is_virtualisation) && access("/dev/kvm", R_OK | W_OK) == 0;
}

uint64_t cpu_features(void)
{
    return survey(cpu_feature_named);
}

uint64_t cpu_feature_named(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(feature_names); i++)
        if (text_equal(name, feature_names[i]))
            return (uint64_t)1 << i;
    return 0;
}

const char *cpu_feature_name(uint64_t features)
{
    for (size_t i = 0; i < ARRAY_SIZE(feature_names); i++)
        if (features >> i & 1)
            return feature_names[i];
    return "";
}

#include <criterion/criterion.h>
#include <net/if.h>
#include <openssl/x509.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/base/alloc.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/cluster/settings.h"
#include "common/cluster/stream.h"
#include "common/cluster/token.h"
#include "common/config/paths.h"
#include "common/loop/stream.h"

#define ADDRESS "127.0.0.1:8475"

enum {
    PATIENCE_MS = 60000,
    /* More than the buffers on the way hold. */
    LARGE = 24 << 20
};

Test(cluster_text, addresses_have_a_host_and_a_port)
{
    static const char *const good[] = {"10.0.0.1:1", "[::1]:8474", "node-1.example.org:65535"};
    static const char *const bad[] = {"",      ":1",     "host",     "host:0", "host:65536",
                                      "::1:1", "[a]:1",  "[]:1",     "a b:1",  "a/b:1",
                                      "a@b:1", "[::]:1", "0.0.0.0:1"};
    for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
        char host[PEER_HOST_MAX + 1];
        int64_t port;
        cr_assert(peer_address_split(good[i], host, &port, NULL), "%s", good[i]);
        auto_free char *again = peer_address(host, port);
        cr_assert_str_eq(again, good[i]);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        cr_assert_not(peer_address_check(bad[i], NULL), "%s", bad[i]);
}

static char *damage(const char *text, unsigned *seed)
{
    static const char odd[] = "a0.@:[]/ -\xff";
    char *copy = xstrdup(text);
    size_t at = (size_t)rand_r(seed) % strlen(copy);
    if (rand_r(seed) % 2)
        copy[at] = odd[(size_t)rand_r(seed) % sizeof(odd)];
    else
        memmove(copy + at, copy + at + 1, strlen(copy + at));
    return copy;
}

Test(cluster_text, a_damaged_token_or_url_is_refused_or_read_as_written)
{
    struct token token = {.scheduler = "[fd00::1]:8474"};
    memset(token.secret, 'a', sizeof(token.secret) - 1);
    memset(token.fingerprint, '0', sizeof(token.fingerprint) - 1);
    auto_free char *whole = token_format(&token);
    auto_free char *url = peer_url(PEER_NODE, "rack.1", "example.org:8475");
    unsigned seed = 7, accepted = 0;
    for (int i = 0; i < 5000; i++) {
        auto_free char *text = damage(whole, &seed), *other = damage(url, &seed);
        auto_free char *again = token_parse(text, &token, NULL) ? token_format(&token) : NULL;
        cr_assert(!again || text_equal(again, text_trim(text)), "%s", text);
        struct peer peer;
        const char *address = peer_url_parse(other, &peer, NULL);
        auto_free char *rebuilt = address ? peer_url(peer.role, peer.name, address) : NULL;
        cr_assert(!rebuilt || text_equal(rebuilt, other), "%s", other);
        accepted += again && rebuilt;
    }
    cr_assert(accepted > 0 && accepted < 2500);
}

static char home[] = "/tmp/cluster-XXXXXX";
static struct certificate authority;

static void make_identity(struct identity *identity, int64_t seconds)
{
    static const struct peer self = {.role = PEER_NODE, .name = "self", .enrolment = "e"};
    auto_der ProtobufCBinaryData key = identity_begin(identity), certificate = {0};
    auto_der ProtobufCBinaryData root = identity_der(authority.x509);
    cr_assert(identity_certify(&authority, &self, key, seconds, &certificate, NULL));
    cr_assert(identity_finish(identity, certificate, root, NULL));
}

static void set_up(void)
{
    cr_assert_eq(unshare(CLONE_NEWNET), 0, "this needs root");
    auto_close int fd = socket(AF_INET, SOCK_DGRAM, 0);
    cr_assert_eq(ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}),
                 0);
    cr_assert(mkdtemp(home));
    setenv("CUBE_HOME", home, true);
    auto_free char *run = paths_in_home("run");
    cr_assert(folder_make(run, 0700, NULL) && cluster_settings_load(NULL));
    cr_assert(certificate_make_authority(&authority, "test", 1, NULL));
    auto_identity struct identity identity = {0};
    make_identity(&identity, 3600);
    link_set_identity(&identity);
    cr_assert(link_listen(8475, NULL));
}

static void tear_down(void)
{
    certificate_clear(&authority);
    tree_remove(home, NULL);
}

TestSuite(cluster, .init = set_up, .fini = tear_down);

Test(cluster, an_identity_survives_as_text_and_is_due_at_half_its_life)
{
    auto_identity struct identity made = {0}, read = {0}, cut = {0};
    make_identity(&made, 1000);
    auto_free char *text = identity_encode(&made);
    struct peer peer;
    cr_assert(identity_decode(&read, text, NULL) && identity_subject(read.own.x509, &peer));
    cr_assert(peer.role == PEER_NODE && text_equal(peer.name, "self"));
    text[strlen(text) - 100] = '\0';
    cr_assert_not(identity_decode(&cut, text, NULL));

    cr_assert_not(identity_is_due(&read));
    X509_gmtime_adj(X509_getm_notBefore(read.own.x509), -CERTIFICATE_BACKDATE_SECONDS - 501);
    X509_gmtime_adj(X509_getm_notAfter(read.own.x509), 499);
    cr_assert(identity_is_due(&read));
}

static size_t count_to_the_end(int fd)
{
    static char buffer[64 << 10];
    size_t total = 0;
    ssize_t count;
    while ((count = stream_read_some(fd, buffer, sizeof(buffer), PATIENCE_MS, NULL)) > 0)
        total += (size_t)count;
    return total;
}

static bool write_zeros(int fd, size_t size)
{
    auto_free void *zeros = xcalloc(size, 1);
    return stream_write(fd, zeros, size, PATIENCE_MS, NULL);
}

static cluster_stream_handler *handler;

static int start_handler(const char *service, const struct peer *peer, struct error *err)
{
    (void)service;
    return cluster_stream_start(handler, peer, NULL, err);
}

static int connect_to(cluster_stream_handler *handle)
{
    struct error err = {0};
    handler = handle;
    link_forward("test", PEER_NODE, start_handler, cluster_stream_relay);
    int fd = cluster_stream_open("tls://node.self@" ADDRESS, "test", PATIENCE_MS, &err);
    cr_assert_geq(fd, 0, "%s", err.message);
    return fd;
}

static void answer_in_kind(int connection, const struct peer *peer, void *unused)
{
    (void)unused;
    auto_close int fd = connection;
    cr_assert_str_eq(peer->name, "self");
    task_sleep(100);
    cr_assert(write_zeros(fd, count_to_the_end(fd)));
}

static void half_close(void *unused)
{
    (void)unused;
    auto_close int fd = connect_to(answer_in_kind);
    cr_assert(write_zeros(fd, LARGE));
    shutdown(fd, SHUT_WR);
    task_sleep(100);
    cr_assert_eq(count_to_the_end(fd), LARGE);
}

Test(cluster, a_half_close_crosses_behind_the_data_and_leaves_the_other_way_open)
{
    task_run(half_close, NULL);
}

static void refuse(int connection, const struct peer *peer, void *unused)
{
    (void)peer, (void)unused;
    auto_close int fd = connection;
    task_sleep(100);
    cr_assert(write_zeros(fd, 1000));
}

static void write_to_a_refusal(void *unused)
{
    (void)unused;
    auto_close int fd = connect_to(refuse);
    while (write_zeros(fd, 1 << 20))
        ;
    cr_assert_eq(count_to_the_end(fd), 1000);
}

Test(cluster, a_side_that_closes_stops_the_writer_and_is_still_heard)
{
    task_run(write_to_a_refusal, NULL);
}

static bool refuse_all(const struct peer *peer, struct error *err)
{
    return error_set(err, ERROR_FORBIDDEN, "%s is revoked", peer->name);
}

static void dial_wrongly_and_revoke(void *unused)
{
    (void)unused;
    auto_close int fd = connect_to(answer_in_kind);
    struct error err;
    cr_assert_null(link_open("tls://node.other@" ADDRESS, "test", PATIENCE_MS, &err));
    cr_assert_str_eq(err.message, "node self answered in place of node other");
    cr_assert_null(link_open("tls://scheduler.self@" ADDRESS, "test", PATIENCE_MS, &err));
    link_set_judge(refuse_all);
    link_review();
    cr_assert_eq(stream_read_some(fd, &(char){0}, 1, PATIENCE_MS, NULL), 0);
    cr_assert_null(link_open("tls://node.self@" ADDRESS, "test", PATIENCE_MS, &err));
    cr_assert_eq(err.code, ERROR_FORBIDDEN);
}

Test(cluster, only_the_named_and_welcome_peer_will_do)
{
    task_run(dial_wrongly_and_revoke, NULL);
}

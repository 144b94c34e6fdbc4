#include "scheduler/webhook/lookup.h"

#include <event2/dns.h>

#include "common/base/log.h"
#include "common/loop/loop.h"
#include "common/loop/task.h"
#include "common/net/settings.h"

struct lookup {
    bool done;
    int failure;
    struct evutil_addrinfo *found;
    struct task_signal finished;
};

static void on_answer(int failure, struct evutil_addrinfo *found, void *argument)
{
    struct lookup *lookup = argument;
    lookup->done = true;
    lookup->failure = failure;
    lookup->found = found;
    task_signal_notify(&lookup->finished);
}

static void log_resolver(int is_warning, const char *message)
{
    (void)is_warning;
    log_debug("%s", message);
}

/* One for each look-up, so that it has a port of its own and the files as they are now. It has no
 * search domains, which would let a tenant name the operator's hosts. */
static struct evdns_base *new_resolver(void)
{
    evdns_set_log_fn(log_resolver);
    struct evdns_base *resolver = evdns_base_new(loop_base(), 0);
    if (!resolver)
        abort();
    const struct config_list *servers = &network_settings()->dns;
    for (size_t i = 0; i < servers->count; i++)
        evdns_base_nameserver_ip_add(resolver, servers->items[i]);
    if (servers->count == 0)
        evdns_base_resolv_conf_parse(resolver, DNS_OPTION_NAMESERVERS, "/etc/resolv.conf");
    evdns_base_load_hosts(resolver, "/etc/hosts");
    evdns_base_set_option(resolver, "timeout", "2");
    /* Not every server echoes the case of a name. */
    evdns_base_set_option(resolver, "randomize-case", "0");
    return resolver;
}

static void ask(const char *host, int64_t deadline, struct lookup *lookup)
{
    struct evdns_base *resolver = new_resolver();
    const struct evutil_addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    struct evdns_getaddrinfo_request *request =
        evdns_getaddrinfo(resolver, host, NULL, &hints, on_answer, lookup);
    if (!lookup->done && !task_signal_wait(&lookup->finished, deadline_left(deadline)) &&
        !lookup->done)
        evdns_getaddrinfo_cancel(request);
    while (!lookup->done)
        task_signal_wait(&lookup->finished, TASK_FOREVER);
    evdns_base_free(resolver, 0);
}

size_t lookup_host(const char *host, uint32_t *addresses, size_t room, int64_t deadline,
                   struct error *err)
{
    if (address_parse(host, addresses))
        return 1;
    struct lookup lookup = {0};
    ask(host, deadline, &lookup);
    size_t count = 0;
    for (const struct evutil_addrinfo *next = lookup.found; next && count < room;
         next = next->ai_next) {
        const struct sockaddr_in *address = (const void *)next->ai_addr;
        addresses[count++] = ntohl(address->sin_addr.s_addr);
    }
    if (lookup.found)
        evutil_freeaddrinfo(lookup.found);
    if (count == 0)
        error_format(err, ERROR_UNAVAILABLE, "look up %s: %s", host,
                     lookup.failure == EVUTIL_EAI_CANCEL ? "no answer in time"
                                                         : evutil_gai_strerror(lookup.failure));
    return count;
}

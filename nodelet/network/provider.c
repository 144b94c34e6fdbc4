#include "nodelet/network/provider.h"

#include "common/net/guest.h"
#include "nodelet/network/network.h"

static const struct network_provider *current;

void network_provide(const struct network_provider *provider)
{
    current = provider;
}

bool network_add_tap(const char *machine_id, int *fd, struct error *err)
{
    *fd = -1;
    return !current || current->add_tap(machine_id, fd, err);
}

bool network_add_veth(const char *machine_id, pid_t pid, struct error *err)
{
    return !current || current->add_veth(machine_id, pid, err);
}

void network_release(const char *machine_id)
{
    if (current && current->release)
        current->release(machine_id);
}

void network_describe(Cube__AgentClaim *claim)
{
    static char *nameservers[] = {GUEST_GATEWAY_TEXT};
    static Cube__AgentNetwork network;
    cube__agent_network__init(&network);
    network.address = GUEST_ADDRESS_TEXT;
    network.prefix_length = GUEST_PREFIX_LENGTH;
    network.gateway = GUEST_GATEWAY_TEXT;
    network.mtu = GUEST_MTU;

    const char *authority = current ? current->authority() : NULL;
    if (!authority)
        return;
    claim->network = &network;
    claim->nameservers = nameservers;
    claim->n_nameservers = ARRAY_SIZE(nameservers);
    claim->ca_certificates = (char *)authority;
}

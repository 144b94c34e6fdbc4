#include "api-gw/sandbox/view.h"

#include "api-gw/frame/field.h"
#include "api-gw/frame/gateway.h"
#include "api-gw/network/policy.h"
#include "api-gw/volume/mounts.h"

Cube__SandboxRef sandbox_ref(const struct api_request *request)
{
    Cube__SandboxRef ref = CUBE__SANDBOX_REF__INIT;
    ref.team = (char *)request->team;
    ref.id = (char *)api_param(request, "sandboxID");
    return ref;
}

const char *saved_state_name(Cube__SavedState saved)
{
    if (saved == CUBE__SAVED_STATE__SAVED_STATE_MEMORY)
        return "memory";
    return saved == CUBE__SAVED_STATE__SAVED_STATE_FROZEN ? "frozen" : "files";
}

static void set_text(json_t *object, const char *key, const char *text)
{
    if (*text)
        json_object_set_new(object, key, json_text(text));
}

static json_t *view_identity(const Cube__Sandbox *sandbox)
{
    const Cube__SandboxSpec *spec = sandbox->spec;
    json_t *view = json_pack("{ss ss ss ss ss}", "sandboxID", spec->id, "templateID",
                             spec->template_id, "clientID", sandbox->node, "envdVersion",
                             sandbox->envd_version, "backend", spec->backend);
    json_object_set_new(view, "cpuCount", json_integer(spec->cpus));
    json_object_set_new(view, "memoryMB", json_integer(spec->memory_mib));
    set_text(view, "alias", sandbox->alias);
    return view;
}

json_t *sandbox_view_connection(const Cube__Sandbox *sandbox)
{
    json_t *view = view_identity(sandbox);
    set_text(view, "domain", gateway_domain());
    set_text(view, "envdAccessToken", sandbox->spec->access_token);
    set_text(view, "trafficAccessToken", sandbox->spec->traffic_token);
    return view;
}

json_t *sandbox_view_listed(const Cube__Sandbox *sandbox)
{
    const Cube__SandboxSpec *spec = sandbox->spec;
    bool paused = sandbox->state == CUBE__SANDBOX_STATE__SANDBOX_STATE_PAUSED;
    json_t *view = view_identity(sandbox);
    json_object_update_new(
        view, json_pack("{ss so so sI so so}", "state", paused ? "paused" : "running", "startedAt",
                        field_from_time(sandbox->started_at), "endAt",
                        field_from_time(sandbox->end_at), "diskSizeMB", (json_int_t)spec->disk_mib,
                        "metadata", field_from_pairs(sandbox->metadata, sandbox->n_metadata),
                        "volumeMounts", volume_mounts_json(spec)));
    int64_t retention = sandbox->lifecycle->paused_retention_ms / 1000;
    json_object_set_new(view, "pausedRetentionSeconds",
                        retention ? json_integer(retention) : json_null());
    json_object_set_new(view, "expiresAt",
                        sandbox->delete_at ? field_from_time(sandbox->delete_at) : json_null());
    if (sandbox->lost)
        json_object_set_new(view, "lost", json_true());
    if (paused)
        set_text(view, "savedState", saved_state_name(sandbox->saved));
    return view;
}

static json_t *view_ingress(const Cube__Ingress *ingress)
{
    json_t *network =
        json_pack("{sb}", "allowPublicTraffic", !ingress || !ingress->private_traffic);
    if (!ingress)
        return network;
    set_text(network, "maskRequestHost", ingress->mask_host);
    if (ingress->n_https_ports > 0) {
        json_t *ports = json_array();
        for (size_t i = 0; i < ingress->n_https_ports; i++)
            json_array_append_new(ports, json_integer(ingress->https_ports[i]));
        json_object_set_new(network, "httpsPorts", ports);
    }
    return network;
}

json_t *sandbox_view_detail(const Cube__Sandbox *sandbox, enum api_access access)
{
    json_t *view = sandbox_view_listed(sandbox);
    set_text(view, "domain", gateway_domain());
    if (access >= API_WRITE)
        set_text(view, "envdAccessToken", sandbox->spec->access_token);
    if (sandbox->state == CUBE__SANDBOX_STATE__SANDBOX_STATE_PAUSED)
        set_text(view, "pauseMode",
                 sandbox->saved == CUBE__SAVED_STATE__SAVED_STATE_FILES ? "filesystem" : "full");
    const Cube__Lifecycle *lifecycle = sandbox->lifecycle;
    json_object_set_new(view, "lifecycle",
                        json_pack("{ss sb}", "onTimeout", lifecycle->auto_pause ? "pause" : "kill",
                                  "autoResume", lifecycle->auto_resume));
    const Cube__NetworkPolicy *policy = sandbox->spec->network;
    json_t *network = view_ingress(sandbox->spec->ingress);
    network_policy_show(policy, network);
    json_object_set_new(view, "network", network);
    json_object_set_new(view, "allowInternetAccess", json_boolean(!policy || !policy->no_internet));
    return view;
}

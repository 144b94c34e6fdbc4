"""Each alert rule, in promtool's rule tests: it fires on bad series and not on good ones."""

import json
import re
import subprocess

import pytest
from harness import ROOT

RULES = ROOT / "deploy/monitoring/alerts.yml"
DAY = 86400
MINUTES = 90
DAEMON = {"job": "cubicle", "daemon": "nodelet", "instance": "n1:9473"}
OF_DAEMON = '{job="cubicle",daemon="nodelet",instance="n1:9473"}'
CREATES = 'cube_rpc_seconds_bucket{method="cube.Sandboxes/Create",le="%s"}'
# For each alert: its series as (start, rise a minute) when all is well, those that then differ when
# it is not, and the labels and the summary that it fires with.
CASES = {
    "CubicleDaemonDown": (
        {f"up{OF_DAEMON}": (1, 0), 'up{job="other"}': (0, 0)},
        {f"up{OF_DAEMON}": (0, 0)},
        DAEMON | {"severity": "critical"},
        "nodelet at n1:9473 does not answer",
    ),
    "CubicleNodeNotReady": (
        {'cube_node_ready{node="a"}': (1, 0), 'cube_node_ready{node="b"}': (1, 0)},
        {'cube_node_ready{node="b"}': (0, 0)},
        {"node": "b", "severity": "critical"},
        "Node b is silent and gets no work",
    ),
    "CubicleNoSandboxNetwork": (
        {'cube_vswitch_switching{instance="n1"}': (1, 0)},
        {'cube_vswitch_switching{instance="n1"}': (0, 0)},
        {"instance": "n1", "severity": "critical"},
        "New sandboxes at n1 have no network; see cubectl doctor",
    ),
    "CubicleDatabaseFailing": (
        {"cube_database_commit_failures_total": (3, 0)},
        {"cube_database_commit_failures_total": (3, 1)},
        {"severity": "critical"},
        "The scheduler cannot write to its database",
    ),
    "CubicleApiErrors": (
        {
            'cube_api_requests_total{status="404"}': (0, 100),
            'cube_api_requests_total{status="503"}': (0, 4),
        },
        {'cube_api_requests_total{status="503"}': (0, 7)},
        {"severity": "critical"},
        "Over 5% of API calls fail with a server error",
    ),
    "CubicleSlowCreates": (
        {CREATES % "2.5": (0, 96), CREATES % "10": (0, 100), CREATES % "+Inf": (0, 100)},
        {CREATES % "2.5": (0, 94)},
        {"severity": "warning"},
        "Over 5% of creates take more than 2.5 seconds",
    ),
    "CubicleCreatesWaiting": (
        {"cube_create_queue_length": (0, 0)},
        {"cube_create_queue_length": (2, 0)},
        {"severity": "warning"},
        "The queue of creates does not empty",
    ),
    "CubicleNearlyFull": (
        {
            'cube_node_used{node="a",resource="cpus"}': (95, 0),
            'cube_node_used{node="b",resource="cpus"}': (0, 0),
            'cube_node_capacity{node="a",resource="cpus"}': (100, 0),
            'cube_node_capacity{node="b",resource="cpus"}': (100, 0),
            'cube_node_ready{node="a"}': (1, 0),
            'cube_node_ready{node="b"}': (1, 0),
        },
        {'cube_node_ready{node="b"}': (0, 0)},
        {"resource": "cpus", "severity": "warning"},
        "Over 90% of the ready nodes' cpus is taken",
    ),
    "CubicleSandboxesLost": (
        {"cube_sandboxes_lost_total": (9, 0.1)},
        {"cube_sandboxes_lost_total": (9, 1)},
        {"severity": "warning"},
        "Several sandboxes have ended unasked; cubectl events gives the causes",
    ),
    "CubicleDiskLow": (
        {f"cube_disk_free_bytes{OF_DAEMON}": (11, 0), f"cube_disk_size_bytes{OF_DAEMON}": (100, 0)},
        {f"cube_disk_free_bytes{OF_DAEMON}": (9, 0)},
        DAEMON | {"severity": "warning"},
        "Under 10% of the disk of nodelet at n1:9473 is free",
    ),
    "CubicleDescriptorsLow": (
        {f"process_open_fds{OF_DAEMON}": (79, 0), f"process_max_fds{OF_DAEMON}": (100, 0)},
        {f"process_open_fds{OF_DAEMON}": (81, 0)},
        DAEMON | {"severity": "warning"},
        "nodelet at n1:9473 uses over 80% of its descriptors",
    ),
    "CubicleCertificateExpiring": (
        {'cube_certificate_expiry_timestamp_seconds{instance="g"}': (15 * DAY, 0)},
        {'cube_certificate_expiry_timestamp_seconds{instance="g"}': (13 * DAY, 0)},
        {"instance": "g", "severity": "warning"},
        "tls/server.pem at g expires within 14 days",
    ),
    "CubicleBackupOld": (
        {"cube_backup_timestamp_seconds": (-DAY, 0)},
        {"cube_backup_timestamp_seconds": (-2 * DAY, 0)},
        {"severity": "warning"},
        "cubectl backup has not succeeded for two days",
    ),
    "CubicleAuditEntriesLost": (
        {'cube_audit_dropped_total{instance="g"}': (5, 0)},
        {'cube_audit_dropped_total{instance="g"}': (5, 1)},
        {"instance": "g", "severity": "warning"},
        "The gateway at g has entries only in its own log",
    ),
    "CubicleTeamNearQuota": (
        {
            'cube_team_used{team="t",resource="cpus"}': (8, 0),
            'cube_team_used{team="unlimited",resource="cpus"}': (99, 0),
            'cube_team_quota{team="t",resource="cpus"}': (10, 0),
        },
        {'cube_team_used{team="t",resource="cpus"}': (10, 0)},
        {"team": "t", "resource": "cpus", "severity": "info"},
        "Team t uses over 90% of its quota of cpus",
    ),
}


def rule_test(alert, series, expected):
    return {
        "interval": "1m",
        "input_series": [
            {"series": name, "values": f"{start}+{rise}x{MINUTES}"}
            for name, (start, rise) in series.items()
        ],
        "alert_rule_test": [
            {"eval_time": f"{MINUTES}m", "alertname": alert, "exp_alerts": expected}
        ],
    }


@pytest.mark.parametrize("alert", re.findall(r"alert: (\w+)", RULES.read_text()))
def test_the_alert_fires_only_when_it_should(alert, tmp_path):
    good, bad, labels, summary = CASES[alert]
    firing = [{"exp_labels": labels, "exp_annotations": {"summary": summary}}]
    tests = [rule_test(alert, good, []), rule_test(alert, good | bad, firing)]
    file = tmp_path / "test.yml"
    file.write_text(
        json.dumps({"rule_files": [str(RULES)], "evaluation_interval": "1m", "tests": tests})
    )
    done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

"""Each way through the switch, with a stand-in so light that it also runs in the lab."""

import pytest
from harness import scaled, wait_until

SERVER, DENIED = "203.0.113.130", "203.0.113.131"


@pytest.fixture
def digest_of_served_file(cluster):
    forwarding = cluster.shell("cat /proc/sys/net/ipv4/ip_forward").strip()
    output = cluster.shell(f"""
        mkdir "$CUBE_HOME/www"; cd "$CUBE_HOME/www"; head -c 300000 /dev/urandom >file
        unshare --net sh -c 'busybox httpd -f -p 443 & echo $$ $! >pids; exec busybox httpd -f' \
            </dev/null >/dev/null 2>&1 &
        until [ -s pids ] && [ "$(cat /proc/$!/net/tcp* | grep -c ' 0A ')" = 2 ]; do sleep 0.1; done
        ip link add near type veth peer name far netns $!
        printf 'addr add 203.0.113.129/29 dev near\\nlink set near up\\n' | ip -batch -
        printf 'addr add %s/29 dev far\\n' {SERVER} {DENIED} | nsenter -n -t $! ip -batch -
        nsenter -n -t $! ip link set far up
        echo 1 >/proc/sys/net/ipv4/ip_forward
        md5sum <file""")
    yield output.split()[0]
    cluster.shell(f"""
        echo {forwarding} >/proc/sys/net/ipv4/ip_forward; ip link del near
        kill $(cat "$CUBE_HOME/www/pids"); rm -r "$CUBE_HOME/www"
    """)


@pytest.mark.lab
def test_a_sandbox_reaches_what_it_may_and_nothing_else(cluster, digest_of_served_file, sandbox):
    def kernel_forwards():
        last = cluster.shell('grep forward "$CUBE_HOME/log/cube-vswitch.log" | tail -n 1')
        return "the kernel forwards" in last

    wait_until(kernel_forwards)
    # With a header rule, port 443 goes through the egress proxy, and port 80 does not.
    rules = {"web.test": [{"transform": {"headers": {"A": "b"}}}]}
    sandbox.update_network({"deny_out": ["0.0.0.0/0"], "allow_out": [SERVER], "rules": rules})
    output = sandbox.commands.run(
        f"""for port in 80 443; do
            exec 3<>/dev/tcp/{SERVER}/$port; printf 'GET /file HTTP/1.0\\r\\n\\r\\n' >&3
            tail -c 300000 <&3 | md5sum
        done
        {{ : </dev/tcp/{DENIED}/80; : </dev/tcp/web.test/80; }} 2>&1; true""",
        timeout=scaled(120),
    ).stdout
    assert output.count(digest_of_served_file) == 2
    assert "Connection refused" in output
    assert "Name or service not known" in output

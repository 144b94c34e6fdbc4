"""A cluster of several machines: each is a network namespace and a home, and a bridge joins them.

The tests' own namespace is on the bridge too, as a client. None has a route to anywhere else.
"""

import contextlib
import itertools
import subprocess
from concurrent.futures import ThreadPoolExecutor

from .api import Api
from .cluster import Cluster
from .host import ThisMachine
from .internet import run
from .waiting import wait_until

SCHEDULER_PORT, NODE_PORT = 8474, 8475
_subnets = itertools.count(1)


class _Namespace(ThisMachine):
    def __init__(self, name):
        self.name = name

    def run(self, command, env, **options):
        entered = ["nsenter", f"--net=/run/netns/{self.name}", *command]
        return subprocess.run(entered, env=env, capture_output=True, **options)


class Machine(Cluster):
    """One machine. Its gateway and proxy, if it has them, listen on its `address`.

    Its node has the label name=NAME.
    """

    def __init__(self, name, namespace, address, backend, sanitize, settings):
        super().__init__(backend, sanitize, **settings)
        self.name, self.namespace, self.address = name, namespace, address
        self._host = _Namespace(namespace)
        self.api_url = f"http://{address}:{self.port}"
        self.proxy_url = f"http://{address}:{self.port + 1}"
        self.env["CUBE_NODE_LABELS"] = f"name={name}"
        self.env["CUBE_API_LISTEN"] = f"{address}:{self.port}"
        self.env["CUBE_PROXY_LISTEN"] = f"{address}:{self.port + 1}"

    @property
    def urls(self):
        """Options that send an SDK's calls through this machine."""
        return {"api_url": self.api_url, "sandbox_url": self.proxy_url}

    def join(self, token, *options, check=True):
        where = ["--port", self.port, "--backend", self.backend]
        return self.ctl("join", token, *where, *options, check=check)

    def up(self):
        if self.name == "local":
            self.ctl(
                "up", "--port", self.port, "--backend", self.backend, "--address", self.address
            )
            super().up()
        else:
            self.ctl("up")

    def sandbox_ids(self):
        """Those that are on its disk, whatever the scheduler believes."""
        return {path.name for path in self.home.glob("node/sandboxes/*")}

    def identity(self, role):
        """A PEM file with the key, the certificate and the cluster's authority."""
        return self.home / f"cluster/{role}/identity.pem"


class Machines:
    """As a context, `control` is up, and then all are gone. `settings` go to every machine.

    The control machine's node is named "local". `api` is an operator's client of its gateway.
    """

    def __init__(self, backend="container", sanitize=False, **settings):
        self._options = (backend, sanitize, {"CUBE_NODE_POOL": "0"} | settings)
        self._number = next(_subnets)
        self._switch = f"switch{self._number}"
        self._hosts = itertools.count(1)
        self._stack = contextlib.ExitStack()
        self.by_name = {}

    def __enter__(self):
        with contextlib.ExitStack() as self._stack:
            self._namespaces = self._stack.enter_context(contextlib.ExitStack())
            self._add_namespace(self._switch)
            run(f"ip -n {self._switch} link add bridge up type bridge")
            self._plug("", f"client{self._number}", "client")
            self._stack.callback(run, f"ip link delete client{self._number}")
            self._stack.callback(self._destroy_all)
            self.control = self.blank("local")
            self.control.up()
            self.api = Api(self.control)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def sdk_env(self):
        return self.control.sdk_env

    def __getitem__(self, name):
        return self.by_name[name]

    def _destroy_all(self):
        with ThreadPoolExecutor() as pool:
            list(pool.map(Machine.destroy, self.by_name.values()))

    def _add_namespace(self, name):
        run(f"ip netns add {name}; ip -n {name} link set lo up")
        self._namespaces.callback(run, f"ip netns delete {name}")

    def _plug(self, ip_options, link, port):
        address = f"10.77.{self._number}.{next(self._hosts)}"
        run(
            f"ip {ip_options} link add {link} type veth peer name {port} netns {self._switch}\n"
            f"ip -n {self._switch} link set dev {port} master bridge up\n"
            f"ip {ip_options} address add {address}/24 dev {link}\n"
            f"ip {ip_options} link set dev {link} up"
        )
        return address

    def blank(self, name, **settings):
        """A machine on the network that runs nothing yet. `name` has up to 10 characters."""
        namespace = f"machine{self._number}-{name}"
        self._add_namespace(namespace)
        address = self._plug(f"-n {namespace}", "eth0", f"to-{name}")
        backend, sanitize, shared = self._options
        machine = Machine(name, namespace, address, backend, sanitize, shared | settings)
        self.by_name[name] = machine
        if name != "local":
            urls = {"E2B_API_URL": machine.api_url, "E2B_SANDBOX_URL": machine.proxy_url}
            machine.sdk_env = self.control.sdk_env | urls
            machine.env |= machine.sdk_env
        return machine

    def token(self, *options):
        return self.control.ctl("node", "token", *options).stdout.strip()

    def add(self, **roles_by_name):
        """Joins new machines side by side: add(a="node", edge="gateway,proxy")."""

        def join(machine):
            machine.join(self.token("--roles", roles_by_name[machine.name]), "--name", machine.name)
            return machine

        with ThreadPoolExecutor() as pool:
            return list(pool.map(join, [self.blank(name) for name in roles_by_name]))

    def state(self, name):
        return self.api.call("GET", f"/nodes/{name}")["state"]

    def await_state(self, name, *states):
        wait_until(lambda: self.state(name) in states, f"{name} to be {' or '.join(states)}")

    @contextlib.contextmanager
    def partition(self, name):
        """Meanwhile every packet to or from that machine is dropped, and nobody is told."""
        run(f"ip -n {self._switch} link set dev to-{name} nomaster")
        try:
            yield
        finally:
            run(f"ip -n {self._switch} link set dev to-{name} master bridge")

    def log_tails(self):
        return "\n".join(f"--- {name}\n{one.log_tails()}" for name, one in self.by_name.items())

    @property
    def home(self):
        return self.control.home

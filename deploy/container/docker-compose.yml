# A one-machine cluster. Run deploy/build-package first.
services:
  cubicle:
    build:
      context: ../../build/packages
      dockerfile: ../../deploy/container/Dockerfile
      args:
        BASE: ${CUBICLE_BASE:-debian:bookworm-slim}
    image: cubicle
    init: true
    restart: unless-stopped
    stop_grace_period: 2m
    # A node makes namespaces, mounts, cgroups and eBPF programs, so it is as good as root on the
    # host. The scheduler, the gateway and the proxy give all this up.
    cap_add: [SYS_ADMIN, NET_ADMIN, NET_RAW, SYS_PTRACE, SYS_NICE, DAC_READ_SEARCH, MKNOD]
    security_opt: ["seccomp=unconfined", "apparmor=unconfined"]
    device_cgroup_rules:
      - "b 7:* rwm" # loop devices
      - "c 10:237 rwm" # loop-control
      - "c 10:200 rwm" # tun
      - "c 10:232 rwm" # kvm
    # The switch must know the host's own addresses, to keep sandboxes from them.
    network_mode: host
    environment:
      CUBE_METRICS_LISTEN: 127.0.0.1:9470
    volumes:
      # At the same path, so that the files that `cubectl env` names are there for clients too.
      - /var/lib/cubicle:/var/lib/cubicle
      - cache:/var/cache/cubicle
      # Loop devices appear as they are needed.
      - /dev:/dev

volumes:
  cache:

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
    # A node makes namespaces, mounts, cgroups and eBPF programs. The other daemons give up root.
    privileged: true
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

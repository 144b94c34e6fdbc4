# The context is the folder in which deploy/build-package left the package.
ARG BASE=debian:bookworm-slim
FROM $BASE

COPY cubicle_*_amd64.deb /tmp/
RUN apt-get -qq update && \
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends \
        systemd-standalone-sysusers /tmp/cubicle_*_amd64.deb && \
    rm -rf /tmp/cubicle_*_amd64.deb /var/lib/apt/lists/*

VOLUME /var/lib/cubicle
HEALTHCHECK --interval=10s --start-period=2m CMD ["cubectl", "status"]
CMD ["/usr/lib/cubicle/supervise"]

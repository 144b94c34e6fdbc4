/* TCP sockets by address: "127.0.0.1:80", "[::1]:80" or "localhost:80". They are non-blocking and
 * close-on-exec, and send without delay. Each function returns one, or -1. */
#pragma once

#include "common/base/error.h"

enum {
    TCP_ADDRESS_SIZE = 48
};

int tcp_listen(const char *address, struct error *err);
/* Waits. */
int tcp_connect(const char *address, int64_t timeout_ms, struct error *err);

/* For a config_key: whether the text has the form of an address. */
bool tcp_address_check(const char *address, struct error *err);
/* Whether only this machine can reach it. */
bool tcp_is_loopback(const char *address);
/* The peer's IP address, or "" if the socket is of another kind. */
void tcp_peer(int fd, char out[TCP_ADDRESS_SIZE]);
/* What stands for one client among such addresses: the address, or for IPv6 its /64. */
void tcp_client_of(const char *host, char out[TCP_ADDRESS_SIZE]);
/* As tcp_peer, for this end. */
void tcp_self(int fd, char out[TCP_ADDRESS_SIZE]);

/* Asks the node's name servers: [network] dns, or else those of /etc/resolv.conf. */
#pragma once

#include "common/base/error.h"
#include "vswitch/dns/message.h"

/* Waits. The reply to a query for the name and type, on the heap, or NULL. */
uint8_t *resolver_ask(const char *name, uint16_t type, size_t *size, struct error *err);
/* Waits. Up to `room` of the name's addresses: their number, or 0 with an error. */
size_t resolver_find(const char *name, uint32_t *addresses, size_t room, struct error *err);

/* A message on a TCP stream, for the forwarder too. Both wait. The result is on the heap. */
uint8_t *dns_stream_read(int fd, size_t *size, int64_t timeout_ms, struct error *err);
bool dns_stream_write(int fd, const uint8_t *message, size_t size, int64_t timeout_ms,
                      struct error *err);

/* The open links of a process, which link.c alone adds to. */
#pragma once

#include "common/cluster/link.h"

/* Takes a transport that has been through its handshake, until it is freed. From then on it behaves
 * as link.h says. */
void watch_add(struct transport *link, const struct peer *peer);
/* Cuts those whose peers `judge` refuses. */
void watch_review(link_judge *judge);

/* A join token as people pass it on: cubejoin1.SECRET.FINGERPRINT@ADDRESS. */
#pragma once

#include "common/cluster/peer.h"
#include "common/tls/digest.h"

enum {
    TOKEN_SECONDS_MAX = 86400
};

struct token {
    char secret[33];
    char fingerprint[DIGEST_TEXT_SIZE]; /* of the cluster's authority */
    char scheduler[PEER_HOST_MAX + 7];  /* its address */
};

/* On the heap. */
char *token_format(const struct token *token);
/* White space and a byte-order mark around it are ignored. */
bool token_parse(const char *text, struct token *token, struct error *err);

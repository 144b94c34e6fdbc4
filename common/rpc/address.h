#pragma once

/* The URL as nng can take it, on the heap. A socket path that is too long for an address is reached
 * through a descriptor of its folder, left in *folder (else -1), which must outlive the URL. */
char *rpc_address(const char *url, int *folder);

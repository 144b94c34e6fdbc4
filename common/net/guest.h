/* Every guest has the same address, so a clone needs no change. The range is the one that RFC 7335
 * keeps for addresses that a translator hides and that never reach a wire. */
#pragma once

#define GUEST_ADDRESS_TEXT "192.0.0.2"
#define GUEST_GATEWAY_TEXT "192.0.0.1" /* also its name server */
#define GUEST_ADDRESS 0xc0000002U
#define GUEST_GATEWAY 0xc0000001U
#define GUEST_PREFIX_LENGTH 30
#define GUEST_MTU 1500

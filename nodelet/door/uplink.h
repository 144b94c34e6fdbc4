/* The door of a joined nodelet's one link, to the scheduler. The nodelet makes the TCP connection,
 * and a new door for each does the TLS and relays. It holds the node's key. */
#pragma once

#define UPLINK_DOOR "uplink-door"

/* Before member_start. */
void uplink_door_use(void);
/* Waits. */
void uplink_door_close(void);

_Noreturn void uplink_door_main(void);

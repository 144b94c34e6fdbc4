/* Metrics of what a daemon has from its machine. Each function adds a collector. */
#pragma once

/* Its version, CPU time, memory and descriptors, by the names that Prometheus's clients use. */
void host_watch_process(void);
/* The file system that holds this folder of the home. The text must stay valid. */
void host_watch_disk(const char *folder);
/* When HOME/tls/server.pem expires. */
void host_watch_certificate(void);

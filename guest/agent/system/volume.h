/* Volumes: 9P file systems, each served by the host over a connection of the channel. */
#pragma once

#include "common/base/error.h"
#include "proto/agent.pb-c.h"

/* Keeps a copy of `connection` until `path` is mounted. */
bool volume_offer(const char *path, int connection, struct error *err);
/* Both wait. */
bool volume_mount(const Cube__AgentVolume *volume, struct error *err);
bool volume_unmount(const char *path, struct error *err);

#pragma once

/* A folder that the nodelet makes before gVisor starts, and that the agent then removes. */
#define GVISOR_TMP_MARK "/tmp/.cube-starting"

/* Serves the requests of proto/embedded.proto until the caller has what it came for. */
#pragma once

void embedded_serve(void);

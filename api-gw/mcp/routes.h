#pragma once

/* POST /mcp: the Model Context Protocol over Streamable HTTP. */
void mcp_routes_add(void);

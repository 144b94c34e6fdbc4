#pragma once

void network_routes_add(void);
void secret_routes_add(void);

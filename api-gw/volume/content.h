#pragma once

/* /volumecontent: a volume's files, for whoever has its token. */
void volume_content_routes_add(void);

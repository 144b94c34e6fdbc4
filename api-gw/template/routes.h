#pragma once

/* Listing, publishing, tagging and deleting. */
void template_routes_add(void);
/* Requesting a build, uploading its files, starting it and following it. */
void template_build_routes_add(void);

/* Cuts a Dockerfile into instructions: joins continued lines, drops comments, and collects
 * here-documents. A byte order mark and CRLF line ends make no difference. */
#pragma once

#include "common/base/error.h"

struct here_document {
    char *name, *body;
    bool literal; /* its name was quoted */
};

struct instruction {
    unsigned line;
    char *name; /* in capitals */
    char *rest;
    struct here_document *documents;
    size_t document_count;
};

struct instruction_reader {
    char *text, *at;
    unsigned line;
};

/* Call instruction_close either way. */
bool instruction_open(struct instruction_reader *reader, const char *text, size_t size,
                      struct error *err);
void instruction_close(struct instruction_reader *reader);

/* At the end, `name` is NULL. Call instruction_clear either way. */
bool instruction_read(struct instruction_reader *reader, struct instruction *instruction,
                      struct error *err);
void instruction_clear(struct instruction *instruction);

/* The next word of *text with its quotes still on, on the heap; NULL at the end. */
char *instruction_next_word(const char **text);

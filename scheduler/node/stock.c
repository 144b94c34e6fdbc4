#include "scheduler/node/stock.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/base/alloc.h"

uint64_t stock_key(const char *id)
{
    return XXH3_64bits(id, strlen(id));
}

static int compare_keys(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static double used_share(const Cube__NodeSupply *supply)
{
    if (!supply || supply->free_mb >= supply->total_mb)
        return 0;
    return 1 - (double)supply->free_mb / (double)supply->total_mb;
}

void stock_update(struct stock *stock, const Cube__NodeReport *report)
{
    stock_clear(stock);
    stock->pressure = MAX(used_share(report->memory), used_share(report->disk));
    stock->exhausted =
        (report->memory && report->memory->exhausted) || (report->disk && report->disk->exhausted);

    stock->keys = xcalloc(report->n_template_ids + report->n_checkpoint_ids + 1, sizeof(uint64_t));
    for (size_t i = 0; i < report->n_template_ids; i++)
        stock->keys[stock->key_count++] = stock_key(report->template_ids[i]);
    for (size_t i = 0; i < report->n_checkpoint_ids; i++)
        stock->keys[stock->key_count++] = stock_key(report->checkpoint_ids[i]);
    qsort(stock->keys, stock->key_count, sizeof(uint64_t), compare_keys);
}

void stock_clear(struct stock *stock)
{
    free(stock->keys);
    table_clear(&stock->refused, NULL);
    *stock = (struct stock){0};
}

void stock_note_refusal(struct stock *stock, const char *team)
{
    table_put(&stock->refused, team, stock);
}

bool stock_is_doubtful(const struct stock *stock, const char *team)
{
    return stock->exhausted || (team && table_get(&stock->refused, team));
}

bool stock_holds(const struct stock *stock, uint64_t key)
{
    return stock->keys && bsearch(&key, stock->keys, stock->key_count, sizeof key, compare_keys);
}

/* The worker threads behind task_offload. They start on demand and end when idle. */
#include <pthread.h>
#include <signal.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/loop/loop.h"
#include "common/loop/task.h"

enum {
    WORKERS_MAX = 64,
    WORKER_IDLE_SECONDS = 10
};

struct job {
    STAILQ_ENTRY(job) queue;
    bool (*work)(void *argument, struct error *err);
    void *argument;
    struct error *err;
    bool result;
    struct task_signal finished;
    char request_id[REQUEST_ID_SIZE];
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t filled;
    STAILQ_HEAD(, job) jobs;
    size_t workers, unfinished;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .filled = PTHREAD_COND_INITIALIZER,
          .jobs = STAILQ_HEAD_INITIALIZER(pool.jobs)};

static void finish(void *job)
{
    task_signal_notify(&((struct job *)job)->finished);
}

/* With the lock held. NULL when none came in time. */
static struct job *next_job(void)
{
    struct timespec limit;
    clock_gettime(CLOCK_MONOTONIC, &limit);
    limit.tv_sec += WORKER_IDLE_SECONDS;
    while (STAILQ_EMPTY(&pool.jobs) &&
           pthread_cond_clockwait(&pool.filled, &pool.lock, CLOCK_MONOTONIC, &limit) == 0)
        ;
    struct job *job = STAILQ_FIRST(&pool.jobs);
    if (job)
        STAILQ_REMOVE_HEAD(&pool.jobs, queue);
    return job;
}

static void *work_on_jobs(void *unused)
{
    pthread_mutex_lock(&pool.lock);
    for (struct job *job; (job = next_job());) {
        pthread_mutex_unlock(&pool.lock);
        log_set_request_id(job->request_id);
        job->result = job->work(job->argument, job->err);
        loop_post(finish, job);
        pthread_mutex_lock(&pool.lock);
        pool.unfinished--;
    }
    pool.workers--;
    pthread_mutex_unlock(&pool.lock);
    return unused;
}

static bool start_worker(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, work_on_jobs, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

static bool submit(struct job *job)
{
    pthread_mutex_lock(&pool.lock);
    if (pool.unfinished >= pool.workers && pool.workers < WORKERS_MAX && start_worker())
        pool.workers++;
    bool accepted = pool.workers > 0;
    if (accepted) {
        STAILQ_INSERT_TAIL(&pool.jobs, job, queue);
        pool.unfinished++;
    }
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_signal(&pool.filled);
    return accepted;
}

bool task_offload(bool (*work)(void *argument, struct error *err), void *argument,
                  struct error *err)
{
    struct job job = {.work = work, .argument = argument, .err = err};
    text_copy(job.request_id, sizeof(job.request_id), log_request_id());
    /* With no thread to be had, as beside a fork bomb, stalling the loop beats failing. */
    if (!task_inside() || !submit(&job))
        return work(argument, err);
    task_signal_wait(&job.finished, TASK_FOREVER);
    return job.result;
}

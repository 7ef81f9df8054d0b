/* A pass has some 300 phases of a few dozen microseconds, so workers spin between them, and sleep
 * only when the engine has gone quiet. Each thread starts on its own run of tasks, which keeps its
 * reads sequential, and then steals: a thread that the system has paused holds up one task at most. */
#include "threads.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

enum { SPINS_BETWEEN_YIELDS = 256, IDLE_MICROSECONDS = 3000 };
#define OWN_LINE _Alignas(128)

static struct { OWN_LINE _Atomic uint64_t span; } runs[MAX_THREADS]; /* end << 32 | next */
static OWN_LINE atomic_uint round_number;
static OWN_LINE atomic_int unfinished;
static OWN_LINE Task current_task;
static const void *current_job;
static atomic_int active = 1, sleepers;
static int started = 1;
static pthread_mutex_t owner = PTHREAD_MUTEX_INITIALIZER, bed = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t alarm_bell = PTHREAD_COND_INITIALIZER;

static void relax(unsigned spins) {
    if (spins % SPINS_BETWEEN_YIELDS == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static int64_t microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static void drain(int thread) {
    int done = 0, threads = active;
    for (int offset = 0; offset < threads && thread < threads; offset++) {
        _Atomic uint64_t *span = &runs[(thread + offset) % threads].span;
        for (uint64_t seen = *span; (uint32_t)seen < seen >> 32; seen = *span) {
            uint64_t rest = offset ? seen - (1ULL << 32) : seen + 1; /* thieves take the far end */
            if (!atomic_compare_exchange_weak(span, &seen, rest)) continue;
            /* Holding a task keeps its round open, so the job cannot change under us. */
            current_task(current_job, offset ? (int)(rest >> 32) : (int)(uint32_t)seen, thread);
            done++;
        }
    }
    if (done) unfinished -= done;
}

static void *work(void *argument) {
    int thread = (int)(intptr_t)argument;
    for (;;) {
        unsigned seen = round_number;
        drain(thread);
        int64_t idle_since = 0;
        for (unsigned spins = 1; round_number == seen; spins++) {
            relax(spins);
            if (spins % SPINS_BETWEEN_YIELDS) continue;
            if (!idle_since) idle_since = microseconds();
            if (microseconds() - idle_since < IDLE_MICROSECONDS) continue;
            pthread_mutex_lock(&bed);
            sleepers++;
            while (round_number == seen) pthread_cond_wait(&alarm_bell, &bed);
            sleepers--;
            pthread_mutex_unlock(&bed);
        }
    }
    return NULL;
}

static void forget_workers(void) { /* a forked child inherits none of them */
    started = 1, sleepers = 0;
    pthread_mutex_init(&owner, NULL);
    pthread_mutex_init(&bed, NULL);
    pthread_cond_init(&alarm_bell, NULL);
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_workers); }

void pool_enter(int threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&owner);
    for (pthread_t id; started < threads; started++) {
        if (pthread_create(&id, NULL, work, (void *)(intptr_t)started)) break;
        pthread_detach(id);
    }
    active = threads < started ? threads : started;
}

void pool_leave(void) { pthread_mutex_unlock(&owner); }

void pool_run(Task task, const void *job, int count) {
    int threads = active;
    if (threads == 1 || count == 1) {
        for (int index = 0; index < count; index++) task(job, index, 0);
        return;
    }
    current_task = task, current_job = job, unfinished = count;
    for (uint64_t t = 0; t < (uint64_t)threads; t++)
        runs[t].span = (count * (t + 1) / threads) << 32 | count * t / threads;
    round_number++;
    if (sleepers) {
        pthread_mutex_lock(&bed);
        pthread_cond_broadcast(&alarm_bell);
        pthread_mutex_unlock(&bed);
    }
    drain(0);
    for (unsigned spins = 1; unfinished; spins++) relax(spins);
}

/* One pool of threads for the process. */
#pragma once

enum { MAX_THREADS = 64 };
typedef void (*Task)(const void *job, int index, int thread);

/* Takes the pool for the calling thread, which counts as one of `threads`. */
void pool_enter(int threads);
void pool_leave(void);
/* Runs task(job, 0 .. count - 1, thread) and returns when all are done. */
void pool_run(Task task, const void *job, int count);

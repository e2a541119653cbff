/*
 * Hands out slots. Each caller's jobs start in the order that they came, except that one held up
 * by its tool's slots lets others pass. A free slot goes to the caller with the fewest running,
 * and when none is free, a caller with none running may have an extra one.
 */
#pragma once

#include "executor/monitor/job.h"

struct queue;

/* `launch` gets each job that has been given a slot. */
struct queue *queue_new(struct executor *executor, void (*launch)(struct job *job));
void queue_free(struct queue *queue);

/* Launches the job at once if it can. */
void queue_join(struct queue *queue, struct job *job);
/* Gives up the job's slot or its place, whichever it has. */
void queue_leave(struct queue *queue, struct job *job);
/* Looks again, on the loop's next turn, for jobs that can start. */
void queue_wake(struct queue *queue);

/* Runs enqueued work: as late as it can, or sooner where the seed says so. */
#include "sim.h"

#include <stdatomic.h>
#include <stdlib.h>

static List busy, idle;

Queue *queue_new(Context *context) {
    Queue *queue = sim_new(sizeof *queue);
    queue->context = context;
    list_append(&idle, &queue->link);
    return queue;
}

void queue_push(Queue *queue, Op op) {
    Op *copy = sim_new(sizeof *copy);
    *copy = op;
    if (!queue->ops.first)
        list_move(&idle, &busy, &queue->link);
    list_append(&queue->ops, &copy->link);
    queue->submitted++;
    queue->calls += op.kind == OP_CALL;
}

Point queue_end(Queue *queue) {
    return (Point){queue, queue->submitted};
}

Point queue_join_all(Context *context) {
    Queue *joint = queue_new(context);
    List *lists[] = {&busy, &idle};
    for (int i = 0; i < 2; i++) {
        LIST_FOR_EACH (Queue, queue, lists[i])
            if (queue->context == context && queue != joint && queue->seen < queue->submitted)
                queue_push(joint, (Op){.kind = OP_WAIT, .after = queue_end(queue)});
    }
    return queue_end(joint);
}

static bool reached(Point point) {
    return !point.queue || point.queue->done >= point.count;
}

/* Runs the queue's next op, or one that it waits for. False if a gate stops it. */
static bool step(Queue *queue) {
    Op *op = LIST_FIRST(Op, &queue->ops);
    if (op->kind == OP_WAIT && !reached(op->after))
        return step(op->after.queue);
    if (op->kind == OP_GATE && !queue->context->sticky &&
        atomic_load((_Atomic uint32_t *)(uintptr_t)op->dst) < op->value)
        return false;

    if (op->kind == OP_FAULT)
        queue->context->sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
    if (!queue->context->sticky || op->kind == OP_ALLOC || op->kind == OP_FREE)
        memory_run(op);
    list_remove(&queue->ops, &op->link);
    queue->done++;
    queue->calls -= op->kind == OP_CALL;
    if (!queue->ops.first)
        list_move(&busy, &idle, &queue->link);
    if (op->graph)
        graph_release(op->graph);
    op->bytes = queue->done;
    if (op->kind == OP_WAIT && op->after.queue)
        list_append(&queue->waited, &op->link);
    else
        free(op);
    return true;
}

void queues_drift(void) {
    while (busy.first && sim_random(8) == 0) {
        for (uint32_t turns = sim_random(4); turns; turns--)
            list_move(&busy, &busy, busy.first);
        step(LIST_FIRST(Queue, &busy));
    }
}

/* To see a point reached is to see all that it waited for. */
static void see(Point point) {
    Queue *queue = point.queue;
    if (queue->seen < point.count)
        queue->seen = point.count;
    List behind = {0};
    LIST_FOR_EACH (Op, op, &queue->waited)
        if (op->bytes <= point.count)
            list_move(&queue->waited, &behind, &op->link);
    LIST_FOR_EACH (Op, op, &behind) {
        see(op->after);
        free(op);
    }
}

static CUresult seen(Point point) {
    if (!point.queue)
        return CUDA_SUCCESS;
    see(point);
    memory_seen();
    return point.queue->context->sticky;
}

CUresult point_wait(Point point) {
    while (!reached(point)) {
        if (!step(point.queue))
            sim_pause();
        queues_drift();
    }
    return seen(point);
}

/* Some work gets done for each question, so that polling ends. */
CUresult point_query(Point point) {
    if (reached(point))
        return seen(point);
    for (uint32_t steps = 1 + sim_random(8); steps && !reached(point); steps--)
        step(point.queue);
    return CUDA_ERROR_NOT_READY;
}

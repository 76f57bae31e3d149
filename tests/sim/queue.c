/* Runs enqueued work: as late as it can, or sooner where the seed says so. */
#include "sim.h"

#include <stdatomic.h>
#include <stdlib.h>

static List busy, spare;

/* A host function runs on whichever thread is in the simulator. ThreadSanitizer is shown only that
 * it comes before the next one, and before whatever follows a wait. */
static void run(const Op *op) {
    if (op->kind != OP_CALL) {
        managed_set_gpu_working(true);
        memory_run(op);
        managed_set_gpu_working(false);
        return;
    }
    SHOW_ORDER(acquire, &busy);
    op->function(op->argument);
    SHOW_ORDER(release, &busy);
}

Queue *queue_new(Context *context) {
    Queue *queue = LIST_FIRST(Queue, &spare);
    if (queue)
        list_remove(&spare, &queue->link);
    else
        queue = sim_new(sizeof *queue);
    queue->context = context;
    queue->first = queue->submitted;
    return queue;
}

static void set_unjoined(Queue *queue, bool unjoined) {
    if (unjoined && !queue->unjoined)
        list_append(&queue->context->unjoined, &queue->in_context);
    else if (!unjoined && queue->unjoined)
        list_remove(&queue->context->unjoined, &queue->in_context);
    queue->unjoined = unjoined;
}

static void rest_if_all_seen(Queue *queue) {
    if (queue->seen < queue->submitted)
        return;
    set_unjoined(queue, false);
    if (queue->closed)
        list_append(&spare, &queue->link);
    queue->closed = false;
}

void queue_close(Queue *queue) {
    queue->closed = true;
    pools_notice(queue_end(queue));
    rest_if_all_seen(queue);
}

void queue_push(Queue *queue, Op op) {
    Op *copy = malloc(sizeof *copy);
    if (!copy)
        misuse("out of host memory");
    *copy = op;
    if (!queue->ops.first)
        list_append(&busy, &queue->link);
    list_append(&queue->ops, &copy->link);
    queue->submitted++;
    queue->calls += op.kind == OP_CALL;
    if (op.is_kernel)
        managed_count_kernel(1);
    set_unjoined(queue, queue != queue->context->joint);
}

Point queue_end(Queue *queue) {
    return (Point){queue, queue->submitted};
}

Point queue_join_all(Context *context) {
    for (Queue *queue;
         (queue = container_at(context->unjoined.first, offsetof(Queue, in_context)));) {
        queue_push(context->joint, (Op){.kind = OP_WAIT, .after = queue_end(queue)});
        set_unjoined(queue, false);
    }
    return queue_end(context->joint);
}

Point queue_join(Context *context, Point one, Point other) {
    Queue *queue = queue_new(context);
    queue_push(queue, (Op){.kind = OP_WAIT, .after = one});
    queue_push(queue, (Op){.kind = OP_WAIT, .after = other});
    queue_close(queue);
    return queue_end(queue);
}

static bool reached(Point point) {
    return !point.queue || point.queue->done >= point.count;
}

/* Runs the queue's next op, or one that it waits for. False if a gate stops it. */
static bool step(Queue *queue) {
    Op *op = LIST_FIRST(Op, &queue->ops);
    while (op->kind == OP_WAIT && !reached(op->after)) {
        queue = op->after.queue;
        op = LIST_FIRST(Op, &queue->ops);
    }
    if (op->kind == OP_GATE && !queue->context->sticky &&
        atomic_load((_Atomic uint32_t *)(uintptr_t)op->dst) < op->value)
        return false;

    if (op->kind == OP_FAULT)
        queue->context->sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
    if (!queue->context->sticky || op->kind == OP_ALLOC || op->kind == OP_FREE)
        run(op);
    list_remove(&queue->ops, &op->link);
    queue->done++;
    queue->calls -= op->kind == OP_CALL;
    if (op->is_kernel)
        managed_count_kernel(-1);
    if (!queue->ops.first)
        list_remove(&busy, &queue->link);
    if (op->graph)
        graph_release(op->graph);
    op->bytes = queue->done;
    if (op->kind == OP_WAIT && op->after.queue)
        list_append(&queue->waited, &op->link);
    else
        free(op);
    return true;
}

static bool overlap(uint64_t a, uint64_t a_bytes, uint64_t b, uint64_t b_bytes) {
    return a < b + b_bytes && b < a + a_bytes;
}

bool queues_will_touch(uint64_t address, uint64_t bytes) {
    LIST_FOR_EACH (Queue, queue, &busy) {
        LIST_FOR_EACH (Op, op, &queue->ops) {
            bool only_reports = op->kind == OP_COUNT || op->kind == OP_PATTERN;
            if (!queue->context->sticky &&
                (overlap(op->src, op->bytes, address, bytes) ||
                 overlap(op->dst, only_reports ? sizeof op->value : op->bytes, address, bytes)))
                return true;
        }
    }
    return false;
}

void queues_drift(void) {
    while (busy.first && sim_random(8) == 0) {
        for (uint32_t turns = sim_random(4); turns; turns--)
            list_move(&busy, &busy, busy.first);
        step(LIST_FIRST(Queue, &busy));
    }
}

/* To see a point reached is to see all that it waited for. */
static void see(Point point, bool noticed) {
    Queue *queue = point.queue;
    noticed = noticed && queue != queue->context->joint;
    if (noticed)
        pools_notice(point);
    if (queue->seen >= point.count)
        return;
    queue->seen = point.count;
    List behind = {0};
    LIST_FOR_EACH (Op, op, &queue->waited) {
        if (op->bytes > point.count)
            break;
        list_move(&queue->waited, &behind, &op->link);
    }
    LIST_FOR_EACH (Op, op, &behind) {
        see(op->after, noticed);
        free(op);
    }
    memory_seen_on(queue, noticed);
    rest_if_all_seen(queue);
}

static CUresult outcome(Point point) {
    SHOW_ORDER(acquire, &busy);
    return point.queue && point.count > point.queue->first ? point.queue->context->sticky
                                                           : CUDA_SUCCESS;
}

CUresult point_wait(Point point) {
    while (!reached(point)) {
        if (!step(point.queue))
            sim_pause();
        queues_drift();
    }
    if (point.queue) {
        see(point, true);
        memory_seen();
    }
    return outcome(point);
}

/* Some work gets done for each question, so that polling ends. Only a wait counts as seeing: a
 * real pool does not trim a free that a query has found finished. */
CUresult point_query(Point point) {
    if (reached(point))
        return outcome(point);
    for (uint32_t steps = 1 + sim_random(8); steps && !reached(point); steps--)
        step(point.queue);
    return CUDA_ERROR_NOT_READY;
}

/* What a step may be. An action that finds nothing to work on does nothing. */
#ifndef CUPOOL_MODEL_ACTIONS_H
#define CUPOOL_MODEL_ACTIONS_H

/* Name, usual odds, and whether it is sure to spoil no capture that cupool cannot see. */
/* clang-format off */
#define ACTIONS(X) \
    X(open_device, 4, true) \
    X(ask_device, 2, true) \
    X(make_stream, 10, true) \
    X(wrap_stream_again, 3, true) \
    X(destroy_stream, 3, true) \
    X(end_promise, 3, true) \
    X(synchronize, 8, false) \
    X(flush, 6, true) \
    X(query, 6, true) \
    X(dawdle, 10, true) \
    X(make_event, 3, true) \
    X(record_event, 6, true) \
    X(await_event, 6, true) \
    X(make_pool, 6, true) \
    X(wrap_pool, 1, true) \
    X(configure, 4, true) \
    X(ask_pool, 3, true) \
    X(check_stats, 10, true) \
    X(trim, 3, true) \
    X(check, 3, true) \
    X(pause, 4, false) \
    X(grant_access, 1, true) \
    X(add_hook, 3, true) \
    X(alloc, 60, false) \
    X(alloc_buffer, 40, false) \
    X(churn, 12, false) \
    X(leave_stream, 6, false) \
    X(free, 50, true) \
    X(free_elsewhere, 10, false) \
    X(ask_pointer, 8, true) \
    X(list_blocks, 2, true) \
    X(mark, 6, false) \
    X(run_kernel, 60, false) \
    X(touch, 8, true) \
    X(share, 10, true) \
    X(release, 22, true) \
    X(release_buffer, 50, true) \
    X(race_release, 4, true) \
    X(get_device, 2, true) \
    X(view, 8, true) \
    X(adopt_block, 6, false) \
    X(detach, 6, true) \
    X(ask_buffer, 4, true) \
    X(make_foreign, 6, true) \
    X(free_foreign, 3, true) \
    X(wrap_foreign, 8, false) \
    X(copy, 40, false) \
    X(upload, 8, false) \
    X(download, 8, false) \
    X(fill, 15, false) \
    X(format, 1, false) \
    X(move_managed, 2, false) \
    X(limit_workers, 1, true) \
    X(make_scope, 8, false) \
    X(add_members, 25, false) \
    X(drop_member, 12, false) \
    X(capture, 3, false) \
    X(use_blocked_stream, 10, false) \
    X(launch_graph, 8, true) \
    X(destroy_graph, 2, true) \
    X(export, 2, false) \
    X(send, 6, false) \
    X(export_block, 10, true) \
    X(drop_under_reader, 8, false) \
    X(drop_graph_under_reader, 1, false) \
    X(pass_bad_handle, 6, true) \
    X(pass_bad_pointer, 6, true) \
    X(pass_nothing, 2, true)
/* clang-format on */

#define X(name, odds, harmless) void act_##name(void);
ACTIONS(X)
#undef X

#define X(name, odds, harmless) ACTION_##name,
enum { ACTIONS(X) ACTION_COUNT };
#undef X

typedef struct Action {
    const char *name;
    void (*run)(void);
    unsigned odds;
    _Bool harmless;
} Action;

extern const Action actions[ACTION_COUNT];

#endif

/* On a real GPU the tests share one process, since starting CUDA takes longer than most of them. */
#ifndef CUPOOL_ALONE_H
#define CUPOOL_ALONE_H

/* Ends the declaration of a test that needs a process of its own, and says why:
 *
 *     GPU_TEST(contexts, after_a_reset_the_device_opens_afresh, ALONE("resets the context"))
 *
 * The reason is kept in Criterion's description, which the tests use for nothing else. */
#define ALONE(why) .description = (why)

#define IS_ALONE(test) ((test)->data->description != NULL)

#endif

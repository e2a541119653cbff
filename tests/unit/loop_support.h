/* A test listed with WITH_LOOP() finds a loop of its own in *state. */
#pragma once

#include "tests/unit/unit.h"

#include "executor/loop/loop.h"

static inline int make_loop(void **state)
{
    struct error error;

    return loop_new((struct loop **)state, &error);
}

static inline int free_loop(void **state)
{
    loop_free(*state);
    return 0;
}

#define WITH_LOOP(test) cmocka_unit_test_setup_teardown(test, make_loop, free_loop)

static inline void finish_tasks(struct loop *loop)
{
    while (loop_has_tasks(loop))
        assert_int_equal(loop_turn(loop), 0);
}

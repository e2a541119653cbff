/* Our terminal: its mode, which is put back however the process ends, its size and its signals. */
#pragma once

#include <stdbool.h>

enum terminal_mode {
    TERMINAL_RAW,  /* every key is passed on, Ctrl-C too */
    TERMINAL_KEYS, /* keys arrive one by one, unechoed */
};

/* Does nothing if stdin is no terminal. */
void terminal_enter(enum terminal_mode mode);
void terminal_restore(void);

/* The size of the terminal on `fd`. Returns false, and leaves both alone, if it has none. */
bool terminal_size(int fd, unsigned *rows, unsigned *columns);

/*
 * Blocks the signals that ask a command to end, and SIGWINCH, and returns a descriptor from which
 * terminal_next_signal() reads them; or a negative errno.
 */
int terminal_catch_signals(void);
int terminal_next_signal(int fd); /* 0 if none is pending */
void terminal_release_signals(int fd);

/*
 * Dies of SIGINT if one was read that came from the keyboard. A shell stops its script or loop only
 * when the command does so: one that exits is taken to have dealt with the Ctrl-C.
 */
void terminal_pass_on_ctrl_c(void);

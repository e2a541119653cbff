/* `sandglassd --check-policy`, which needs no privilege and starts nothing. */
#pragma once

/*
 * Checks a file, a folder laid out as /etc/sandglass is, or that folder itself if `file` is NULL or
 * empty. Prints what it finds, and returns the exit status: 0 if a daemon could use the policy,
 * else 1.
 */
int policy_check_main(const char *file);

/*
 * The job behind file.read and file.write. Its stub executes the launcher anew, so it needs no
 * program in the sandbox, and has nothing of its init's that another job could take from it.
 */
#pragma once

/*
 * The arguments are as in lib/archive.h. It exits with the errno of its failure, which it explains
 * on stderr. After a write, stdout has the real path of the copy.
 */
int transfer_main(char **argv);

/* Tries each thing that the daemon needs of this machine, and names the remedy for what fails. */
#pragma once

#include <stdbool.h>

/* Prints the findings, and returns the exit status: 0 if jobs can run here, else 1. */
int doctor_main(bool json);

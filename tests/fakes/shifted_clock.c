// Preloaded, it sets the time of day for one program and its children, and leaves the machine's alone.
// The file that CLOCK_SHIFT names holds the seconds to add, and is read each time.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int status = syscall(SYS_clock_gettime, clock, time);
    if (status == 0 && clock == CLOCK_REALTIME) {
        char seconds[32] = "";
        int file = open(getenv("CLOCK_SHIFT"), O_RDONLY);
        if (read(file, seconds, sizeof seconds - 1) > 0) time->tv_sec += atol(seconds);
        close(file);
    }
    return status;
}

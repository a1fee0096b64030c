#pragma once

// What the source uses of a glibc newer than 2.28. manylinux.cmake includes it in every file.

#include <sys/syscall.h>
#include <unistd.h>

inline pid_t gettid() { return static_cast<pid_t>(syscall(SYS_gettid)); }

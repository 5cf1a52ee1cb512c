#ifndef MXPROF_LAUNCHES_H
#define MXPROF_LAUNCHES_H

/* Tells timing of each call by which libmxnet may launch a kernel. */
void launches_hook(void);

#endif

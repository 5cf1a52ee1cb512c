/* A loaded library finds each thread-local variable through a call of the dynamic linker. The
 * static model needs none, but uses up room that the program's own libraries may need in order to
 * load. */
#ifndef MXPROF_THREAD_LOCAL_H
#define MXPROF_THREAD_LOCAL_H

/* The compiler would else repeat that call for nearly every use of the pointer. */
#define ADDRESS_OF_LOCAL(variable)                                                                 \
    ({                                                                                             \
        __typeof__(variable) *address_ = &(variable);                                              \
        __asm__("" : "+r"(address_));                                                              \
        address_;                                                                                  \
    })

#endif

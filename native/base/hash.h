#ifndef MXPROF_HASH_H
#define MXPROF_HASH_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t hash_word(uint64_t word) {
    word = (word ^ (word >> 31)) * UINT64_C(0x9e3779b97f4a7c15);
    return word ^ (word >> 29);
}

static inline uint64_t hash_pair(uint64_t hash, uint64_t word) {
    return hash_word(hash_word(hash + 1) ^ word);
}

static inline uint64_t hash_bytes(uint64_t seed, const char *bytes, size_t length) {
    uint64_t hash = hash_pair(seed, length), word;
    for (; length >= 8; bytes += 8, length -= 8) {
        memcpy(&word, bytes, 8);
        hash = hash_word(hash ^ word);
    }
    for (word = 0; length; length--) word = word << 8 | (unsigned char)*bytes++;
    return hash_word(hash ^ word);
}

#endif

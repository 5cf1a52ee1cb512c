/* One recording's lines in the tail. In a full file they are its ledger, which is all but its
 * excerpts, then a line with the checksums of both, and then the excerpts. */
#ifndef MXPROF_SECTION_H
#define MXPROF_SECTION_H

#include "output/file/lines.h"

struct section {
    uint32_t pid, recording;
    bool is_alive, has_steps;
    bool is_full;       /* it has checksums */
    struct slice whole; /* as it is in the file; empty once it has changed */
    struct slice ledger, excerpts;
    struct buffer added; /* to the ledger */
};

/* Takes the next one from `text`. False where there is none. */
bool section_take(struct slice *text, struct section *section);
/* After a write that was cut short. It drops damaged excerpts, and is false if more is damaged. */
bool section_verify(struct section *section);
/* Sums their spans in the ledger. */
void section_drop_excerpts(struct section *section);
size_t section_length(const struct section *section);
void section_write(const struct section *section, struct buffer *out);

#endif

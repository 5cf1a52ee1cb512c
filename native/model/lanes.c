#include "model/lanes.h"

#include <stdio.h>

#include "base/texts.h"

const char *lane_name(uint32_t tid) {
    static const char *const names[] = {"steps", "tests",     "asynchronous operators",
                                        "tasks", "greenlets", "stacks"};
    static uint32_t stream_names[LANES_OF_A_KIND];
    uint32_t stream = tid - FIRST_STREAM_TID;
    if (tid >= FIRST_STREAM_TID && !stream_names[stream]) {
        char text[64];
        snprintf(text, sizeof text, "gpu/%u stream %u", stream / STREAMS_OF_GPU,
                 stream % STREAMS_OF_GPU);
        stream_names[stream] = text_fixed(text);
    }
    if (tid >= FIRST_STREAM_TID) return mxp_text(stream_names[stream]);
    return names[(tid - FIRST_LANE_TID) / LANES_OF_A_KIND];
}

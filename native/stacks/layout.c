#include "stacks/layout.h"

const struct mxp_python_layout *python_layout;

void mxp_set_python_layout(const struct mxp_python_layout *layout) {
    static struct mxp_python_layout copy;
    copy = *layout;
    python_layout = &copy;
}

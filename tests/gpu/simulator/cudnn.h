// What cuDNN's two interfaces share.
#pragma once

#include "handles.h"

constexpr size_t WORKSPACE_BYTES = 1 << 20;

// A tensor or a filter.
struct Shape {
    int64_t first = 0, second = 0;
    int64_t elements = 0;

    template <typename Size> static Shape of(int rank, const Size *sizes) {
        Shape shape{sizes[0], sizes[1], 1};
        for (int axis = 0; axis < rank; axis++) shape.elements *= sizes[axis];
        return shape;
    }
};

// Each output takes a product with one filter. Both gradients take as much.
inline Work convolution(const char *name, const Shape &filters, const Shape &output) {
    return arithmetic_kernel(name, 2.0 * output.elements * filters.elements / filters.first);
}

Work autotuning(int64_t duration);

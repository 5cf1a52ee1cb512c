// cuDNN's backend interface, for the convolutions of MXNet 2.0. An operation goes through a graph,
// heuristics and a configuration into a plan, and each of these only hands the convolution on.
#include <atomic>
#include <memory>

#include "cudnn.h"
#include "settings.h"

// MXNet autotunes only if it has a choice. It then runs each plan once to warm up, and thrice more.
constexpr int PLANS = 2, TRIALS_PER_PLAN = 4;

enum DescriptorType {
    TYPE_PLAN = 5,
    TYPE_FORWARD = 10,
    TYPE_BACKWARD_FILTER = 11,
    TYPE_BACKWARD_DATA = 12,
};

enum Attribute {
    HEURISTICS_GRAPH = 201,
    HEURISTICS_RESULTS = 202,
    CONFIGURATION_ENGINE = 300,
    PLAN_CONFIGURATION = 401,
    PLAN_WORKSPACE_SIZE = 402,
    FORWARD_W = 703,
    FORWARD_Y = 705,
    BACKWARD_DATA_W = 709,
    BACKWARD_DATA_DY = 711,
    BACKWARD_FILTER_DW = 715,
    BACKWARD_FILTER_DY = 717,
    GRAPH_OPERATIONS = 801,
    TENSOR_DATA_TYPE = 901,
    TENSOR_DIMENSIONS = 902,
    ENGINE_GRAPH = 1300,
    ENGINE_INDEX = 1301,
};

struct Convolution {
    const char *name = nullptr;
    Shape filters, output;
    std::atomic<int> plans{0};
};

struct Descriptor {
    int type;
    Shape shape;
    std::shared_ptr<Convolution> convolution;
};

API int cudnnBackendCreateDescriptor(int type, Descriptor **descriptor) {
    *descriptor = new Descriptor{type, {}, nullptr};
    const char *name = type == TYPE_FORWARD           ? "conv_forward"
                       : type == TYPE_BACKWARD_DATA   ? "conv_backward_data"
                       : type == TYPE_BACKWARD_FILTER ? "conv_backward_filter"
                                                      : nullptr;
    if (name) {
        (*descriptor)->convolution = std::make_shared<Convolution>();
        (*descriptor)->convolution->name = name;
    }
    return SUCCESS;
}

API int cudnnBackendDestroyDescriptor(Descriptor *descriptor) {
    if (descriptor->type == TYPE_PLAN && descriptor->convolution) descriptor->convolution->plans--;
    delete descriptor;
    return SUCCESS;
}

API int cudnnBackendSetAttribute(Descriptor *descriptor, int attribute, int, int64_t count,
                                 void *values) {
    auto given = static_cast<Descriptor **>(values);
    switch (attribute) {
    case TENSOR_DIMENSIONS:
        descriptor->shape = Shape::of(count, static_cast<int64_t *>(values));
        break;
    case FORWARD_W:
    case BACKWARD_DATA_W:
    case BACKWARD_FILTER_DW:
        descriptor->convolution->filters = given[0]->shape;
        break;
    case FORWARD_Y:
    case BACKWARD_DATA_DY:
    case BACKWARD_FILTER_DY:
        descriptor->convolution->output = given[0]->shape;
        break;
    case PLAN_CONFIGURATION:
        given[0]->convolution->plans++;
        [[fallthrough]];
    case GRAPH_OPERATIONS:
    case HEURISTICS_GRAPH:
    case ENGINE_GRAPH:
    case CONFIGURATION_ENGINE:
        descriptor->convolution = given[0]->convolution;
    }
    return SUCCESS;
}

API int cudnnBackendGetAttribute(const Descriptor *descriptor, int attribute, int, int64_t room,
                                 int64_t *count, void *values) {
    *count = attribute == HEURISTICS_RESULTS ? PLANS : 1;
    switch (attribute) {
    case HEURISTICS_RESULTS:
    case CONFIGURATION_ENGINE:
    case PLAN_CONFIGURATION:
        for (int index = 0; index < room && index < *count; index++)
            static_cast<Descriptor **>(values)[index]->convolution = descriptor->convolution;
        break;
    case PLAN_WORKSPACE_SIZE:
        *static_cast<int64_t *>(values) = WORKSPACE_BYTES;
        break;
    case ENGINE_INDEX:
        *static_cast<int64_t *>(values) = 0;
        break;
    case TENSOR_DATA_TYPE: // decides only the type of two factors, which nothing reads
        *static_cast<int *>(values) = 0;
        break;
    default: // an engine has no notes and no knobs
        *count = 0;
    }
    return SUCCESS;
}

API int cudnnBackendExecute(const Handle *handle, const Descriptor *plan) {
    const Convolution &planned = *plan->convolution;
    // Once it has chosen, MXNet keeps one plan. So a run of a plan that has a rival is a trial.
    if (planned.plans > 1)
        return launch_with(handle, autotuning(settings().tune_ns / (PLANS * TRIALS_PER_PLAN)));
    return launch_with(handle, convolution(planned.name, planned.filters, planned.output));
}

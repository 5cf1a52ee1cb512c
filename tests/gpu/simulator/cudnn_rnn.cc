// cuDNN's count of a recurrent network's parameters, which MXNet checks against its own.
#include "cudnn.h"

struct Recurrent {
    int hidden, layers, directions, gates;
    int projected; // the size of the state that a layer hands on
};

API int cudnnCreateRNNDescriptor(Recurrent **network) {
    *network = new Recurrent{};
    return SUCCESS;
}

API int cudnnDestroyRNNDescriptor(Recurrent *network) {
    delete network;
    return SUCCESS;
}

API int cudnnSetRNNDescriptor_v6(const Handle *, Recurrent *network, int hidden, int layers, void *,
                                 int, int is_bidirectional, int cell) {
    const int gates[] = {1, 1, 4, 3}; // ReLU, tanh, LSTM and GRU
    *network = {hidden, layers, is_bidirectional ? 2 : 1, gates[cell], hidden};
    return SUCCESS;
}

API int cudnnSetRNNProjectionLayers(const Handle *, Recurrent *network, int projected) {
    network->projected = projected;
    return SUCCESS;
}

API int cudnnGetRNNParamsSize(const Handle *, const Recurrent *network, const Shape *input,
                              size_t *bytes, int data_type) {
    const size_t element_bytes[] = {4, 8, 2}; // float, double and half
    const auto [hidden, layers, directions, gates, projected] = *network;
    size_t parameters = 0, inputs = input->second;
    for (int layer = 0; layer < layers; layer++) {
        parameters += (inputs + projected + 2) * gates * hidden; // with two biases
        if (projected != hidden) parameters += projected * hidden;
        inputs = directions * projected;
    }
    *bytes = parameters * directions * element_bytes[data_type];
    return SUCCESS;
}

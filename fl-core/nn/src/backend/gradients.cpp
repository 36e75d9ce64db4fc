// torch.autograd.grad with a given gradient of the output. tch's binding always starts from ones.

#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/autograd.h>

#include <string>

// Writes a new tensor for each input. Gives null, or an error that lasts until this thread's next.
extern "C" const char *fl_gradients(const at::Tensor *output, const at::Tensor *gradient,
                                    const at::Tensor *const *inputs, size_t count,
                                    at::Tensor **found) {
    try {
        // Otherwise each call on a GPU is handed to a thread of the engine's, and waited for.
        c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
        std::vector<at::Tensor> leaves;
        for (size_t i = 0; i < count; ++i) leaves.push_back(*inputs[i]);
        auto gradients = torch::autograd::grad({*output}, leaves, {*gradient});
        for (size_t i = 0; i < count; ++i) found[i] = new at::Tensor(std::move(gradients[i]));
        return nullptr;
    } catch (const std::exception &cause) {
        thread_local std::string message;
        return (message = cause.what()).c_str();
    }
}

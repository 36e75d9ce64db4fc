// Makes and inspects a CPU tensor in one call each. Through tch that takes many, and libtorch's
// dispatcher, which together cost more than a small layer's arithmetic.

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>

static c10::MemoryFormat order_of(size_t axes) {
    return axes == 4 ? c10::MemoryFormat::ChannelsLast : c10::MemoryFormat::Contiguous;
}

// A float32 tensor that is not initialised, or null if there is no memory for it.
extern "C" at::Tensor *fl_blank(const int64_t *sizes, size_t axes, void **values) {
    try {
        auto tensor = at::detail::empty_cpu({sizes, axes}, c10::kFloat, false, order_of(axes));
        *values = tensor.mutable_data_ptr();
        return new at::Tensor(std::move(tensor));
    } catch (const std::exception &) {
        return nullptr;
    }
}

// Whether `tensor` is laid out as `fl_blank`'s are. If so, it writes where its values are.
extern "C" bool fl_values(const at::Tensor *tensor, void **values, size_t *len) {
    if (!tensor->is_cpu() || tensor->scalar_type() != c10::kFloat) return false;
    // An empty tensor keeps whatever strides it has, even through `contiguous`.
    if (tensor->numel() > 0 && !tensor->is_contiguous(order_of(tensor->dim()))) return false;
    *values = tensor->data_ptr();
    *len = tensor->numel();
    return true;
}

// Makes and inspects a CPU tensor in one call each. Through tch that takes many, and libtorch's
// dispatcher, which together cost more than a small layer's arithmetic.

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>

#include <cstdlib>

// libtorch's own allocator calls `posix_memalign`, which bypasses glibc's per-thread cache.
struct Aligned final : c10::Allocator {
    c10::DataPtr allocate(size_t bytes) override {
        void *block = std::malloc(bytes + 63);
        if (!block) throw std::bad_alloc();
        auto start = (reinterpret_cast<uintptr_t>(block) + 63) & ~uintptr_t{63};
        return {reinterpret_cast<void *>(start), block, std::free, c10::kCPU};
    }

    void copy_data(void *to, const void *from, size_t bytes) const override {
        default_copy_data(to, from, bytes);
    }
};

static c10::MemoryFormat order_of(size_t axes) {
    return axes == 4 ? c10::MemoryFormat::ChannelsLast : c10::MemoryFormat::Contiguous;
}

// A float32 tensor that is not initialised, or null if there is no memory for it.
extern "C" at::Tensor *fl_blank(const int64_t *sizes, size_t axes, void **values) {
    static Aligned allocator;
    constexpr c10::DispatchKeySet cpu(c10::DispatchKey::CPU);
    try {
        auto tensor = at::detail::empty_generic({sizes, axes}, &allocator, cpu, c10::kFloat, order_of(axes));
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

// Preloaded, this lets any build of PyTorch run autograd on fake CUDA tensors.
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <optional>

// With no accelerator, autograd asks for no streams.
namespace at::accelerator {
std::optional<c10::DeviceType> getAccelerator(bool) { return std::nullopt; }
bool isAccelerator(c10::DeviceType) { return false; }
}  // namespace at::accelerator

// A build for CPUs has no way to make a GPU current.
C10_REGISTER_GUARD_IMPL(CUDA, c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CUDA>)

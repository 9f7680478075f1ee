// A libcuda that runs nothing. It holds tensor maps and launches to the driver API's documented limits.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "cuda.h"

enum { kSharedPerBlock = 232448, kSharedPerProcessor = 233472 };

int launches, maps;

#define REQUIRE(condition)                         \
  if (!(condition)) {                              \
    fprintf(stderr, "violated: %s\n", #condition); \
    return CUDA_ERROR_INVALID_VALUE;               \
  }

// Every map here is of halves.
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                                const cuuint64_t* shape, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill) {
  REQUIRE((uintptr_t)map % 64 == 0 && (uintptr_t)data % 16 == 0)
  REQUIRE(rank >= 1 && rank <= 5)
  for (unsigned k = 0; k < rank; ++k) {
    REQUIRE(shape[k] > 0 && shape[k] <= 1ull << 32)
    REQUIRE(box[k] > 0 && box[k] <= 256)
    REQUIRE(steps[k] >= 1 && steps[k] <= 8)
    REQUIRE(k == 0 || (strides[k - 1] % 16 == 0 && strides[k - 1] < 1ull << 40))
  }
  REQUIRE(box[0] * 2 % 16 == 0)
  REQUIRE(swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || box[0] * 2 <= 16u << swizzle)
  memset(map, 0, sizeof *map);
  ++maps;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void** extra) {
  REQUIRE(config->gridDimX > 0 && config->gridDimX < 1u << 31)
  REQUIRE(config->gridDimY < 65536 && config->gridDimZ < 65536)
  REQUIRE(config->blockDimX * config->blockDimY * config->blockDimZ <= 1024)
  REQUIRE(config->sharedMemBytes <= kSharedPerBlock)
  ++launches;
  return CUDA_SUCCESS;
}

static int attribute_of(CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return kSharedPerBlock;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return kSharedPerProcessor;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 9;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return 0;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    default:
      return 65536;
  }
}

// The rest only answer.
#define ANSWER(place, value) *(place) = (value), CUDA_SUCCESS

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return ANSWER(value, attribute_of(attribute));
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return ANSWER(value, attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0);
}
CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr pointer) {
  return ANSWER((CUdeviceptr*)value, pointer);
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return ANSWER(function, (void*)8);
}
CUresult cuModuleLoadData(CUmodule* module, const void* image) { return ANSWER(module, (void*)8); }
CUresult cuCtxGetCurrent(CUcontext* context) { return ANSWER(context, (void*)8); }
CUresult cuCtxGetDevice(CUdevice* device) { return ANSWER(device, 0); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return ANSWER(device, 0); }
CUresult cuDriverGetVersion(int* version) { return ANSWER(version, 13000); }
CUresult cuGetErrorString(CUresult result, const char** text) { return ANSWER(text, "refused by the mock"); }

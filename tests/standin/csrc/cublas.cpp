// cuBLAS. FP32 matrix products are computed; every other routine counts as one kernel.
// Its headers come only with the large library itself, so the few types needed are declared here.
// A function leaves out the trailing arguments that it does not read.
#include "calls.h"
#include "capture.h"
#include "counts.h"
#include "kernels.h"
#include "memory.h"
#include "settings.h"

namespace standin {
namespace {

constexpr int kCublasNotInitialized = 1;
constexpr int kCublasExecutionFailed = 13;
constexpr int kTf32MathMode = 3;

struct CublasHandle {
  cudaStream_t stream = nullptr;
  int math_mode = 0;
};

struct HeuristicResult {
  char algorithm[64];
  size_t workspace_size;
  int status;
  float waves;
  int reserved[4];
};

// One of a batch of column-major matrices. `rows` and `columns` are its sizes after any transposition.
struct Matrix {
  const float* address;
  int rows;
  int columns;
  long leading;
  long batch_stride;
  bool transposed;

  long offset(int row, int column) const { return transposed ? column + row * leading : row + column * leading; }

  float* values(int index, int gpu) const {
    if (rows == 0 || columns == 0) return nullptr;
    const float* first = address + index * batch_stride;
    const size_t size = (offset(rows - 1, columns - 1) + 1) * sizeof(float);
    const Allocation* allocation = allocation_holding(first, size);
    if (!allocation || (allocation->owner != gpu && allocation->owner != kPinned)) {
      illegal_address("a matrix is not inside one of this GPU's live allocations");
    }
    return reinterpret_cast<float*>(bytes_at(first, size));
  }
};

// c = alpha * a * b + beta * c, for each of `batch` matrices.
struct Product {
  Matrix a, b, c;
  float alpha, beta;
  int batch;
  int gpu;

  void operator()() const {
    for (int index = 0; index < batch; ++index) {
      const float* left = a.values(index, gpu);
      const float* right = b.values(index, gpu);
      float* result = c.values(index, gpu);
      if (!settings().zeros) multiply(left, right, result);
    }
  }

  void multiply(const float* left, const float* right, float* result) const {
    for (int column = 0; column < c.columns; ++column) {
      for (int row = 0; row < c.rows; ++row) {
        float sum = 0;
        for (int inner = 0; inner < a.columns; ++inner) {
          sum += left[a.offset(row, inner)] * right[b.offset(inner, column)];
        }
        float& value = result[c.offset(row, column)];
        value = beta == 0 ? alpha * sum : alpha * sum + beta * value;  // With no beta, what was there may be NaN.
      }
    }
  }
};

void launch_product(const CublasHandle& handle, const Product& product) {
  const char* name = handle.math_mode == kTf32MathMode ? "cublas product, TF32" : "cublas product, FP32";
  launch_kernel(name, handle.stream, product);
}

}  // namespace

extern "C" {

int cublasCreate_v2(CublasHandle** handle) {
  return library_call(__func__, kCublasNotInitialized, [&] {
    check_no_capture_forbids_this();  // The real one allocates.
    *handle = new CublasHandle;
  });
}

int cublasLtCreate(CublasHandle** handle) {
  return library_call(__func__, kCublasNotInitialized, [&] { *handle = new CublasHandle; });
}

int cublasDestroy_v2(CublasHandle* handle) {
  delete handle;
  return 0;
}

int cublasLtDestroy(CublasHandle* handle) { return cublasDestroy_v2(handle); }

const char* cublasGetStatusName(int status) {
  return status == kCublasNotInitialized ? "CUBLAS_STATUS_NOT_INITIALIZED" : "CUBLAS_STATUS_EXECUTION_FAILED";
}

const char* cublasGetStatusString(int status) { return cublasGetStatusName(status); }

int cublasSetStream_v2(CublasHandle* handle, cudaStream_t stream) {
  handle->stream = stream;
  return 0;
}

int cublasGetMathMode(CublasHandle* handle, int* mode) {
  *mode = handle->math_mode;
  return 0;
}

int cublasSetMathMode(CublasHandle* handle, int mode) {
  std::lock_guard<std::mutex> hold(state_lock());
  count("math_modes", std::to_string(mode));
  handle->math_mode = mode;
  return 0;
}

int cublasSgemmStridedBatched(CublasHandle* handle, int transpose_a, int transpose_b, int m, int n, int k,
                              const float* alpha, const float* a, int leading_a, long stride_a, const float* b,
                              int leading_b, long stride_b, const float* beta, float* c, int leading_c, long stride_c,
                              int batch) {
  return library_call(__func__, kCublasExecutionFailed, [&] {
    const Matrix left = {a, m, k, leading_a, stride_a, transpose_a != 0};
    const Matrix right = {b, k, n, leading_b, stride_b, transpose_b != 0};
    const Matrix result = {c, m, n, leading_c, stride_c, false};
    launch_product(*handle, {left, right, result, *alpha, *beta, batch, current_gpu()});
  });
}

int cublasSgemm_v2(CublasHandle* handle, int transpose_a, int transpose_b, int m, int n, int k, const float* alpha,
                   const float* a, int leading_a, const float* b, int leading_b, const float* beta, float* c,
                   int leading_c) {
  return cublasSgemmStridedBatched(handle, transpose_a, transpose_b, m, n, k, alpha, a, leading_a, 0, b, leading_b, 0,
                                   beta, c, leading_c, 0, 1);
}

#define CUBLAS_KERNEL(name)                                                                           \
  int name(CublasHandle* handle) {                                                                    \
    return library_call(#name, kCublasExecutionFailed, [&] { launch_kernel(#name, handle->stream); }); \
  }

CUBLAS_KERNEL(cublasDgeam)
CUBLAS_KERNEL(cublasDgemmBatched)
CUBLAS_KERNEL(cublasDgemmStridedBatched)
CUBLAS_KERNEL(cublasDgemm_v2)
CUBLAS_KERNEL(cublasGemmBatchedEx)
CUBLAS_KERNEL(cublasGemmEx)
CUBLAS_KERNEL(cublasGemmStridedBatchedEx)
CUBLAS_KERNEL(cublasScopy_v2)
CUBLAS_KERNEL(cublasSgeam)
CUBLAS_KERNEL(cublasSgemmBatched)
CUBLAS_KERNEL(cublasSscal_v2)

int cublasLtMatmulAlgoGetHeuristic(void* /*handle*/, void* /*operation*/, void* /*a*/, void* /*b*/, void* /*c*/,
                                   void* /*d*/, void* /*preference*/, int /*wanted*/, HeuristicResult* results,
                                   int* found) {
  results[0] = {};
  *found = 1;
  return 0;
}

int cublasLtMatmul(void* /*handle*/, void* /*operation*/, void* /*alpha*/, void* /*a*/, void* /*a_layout*/, void* /*b*/,
                   void* /*b_layout*/, void* /*beta*/, void* /*c*/, void* /*c_layout*/, void* /*d*/, void* /*d_layout*/,
                   void* /*algorithm*/, void* /*workspace*/, size_t /*workspace_size*/, cudaStream_t stream) {
  return library_call(__func__, kCublasExecutionFailed, [&] { launch_kernel("cublasLtMatmul", stream); });
}

}  // extern "C"
}  // namespace standin

/* A program on the CUDA runtime multiplies two matrices with cuBLAS, in cupool's memory.
 *
 *   cc multiply.c $(pkg-config --cflags --libs cupool) -I/usr/local/cuda/include \
 *      -L/usr/local/cuda/lib64 -lcublas -lcudart */
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cupool.h>

#include <stdio.h>
#include <stdlib.h>

#define N               256
#define WORKSPACE_BYTES ((size_t)32 << 20)

static void require(int succeeded, const char *why) {
    if (!succeeded) {
        (void)fprintf(stderr, "%s\n", why);
        exit(1);
    }
}

static void check(cupool_status status) {
    require(status == CUPOOL_OK, cupool_last_error());
}

static void check_runtime(cudaError_t error) {
    require(error == cudaSuccess, cudaGetErrorString(error));
}

static void check_cublas(cublasStatus_t status) {
    require(status == CUBLAS_STATUS_SUCCESS, cublasGetStatusString(status));
}

/* cupool's addresses are the runtime's pointers. */
static void *pointer(cupool_ptr ptr) {
    return (void *)(uintptr_t)ptr;
}

/* By columns, as cuBLAS has them. The numbers are small and whole, so every sum is exact. */
static float a[N][N], b[N][N], product[N][N];

static void multiply(cublasHandle_t cublas, cupool_pool pool, cupool_stream stream) {
    const float one = 1;
    const float zero = 0;
    cupool_scope scope;
    cupool_ptr on_gpu[3];
    cupool_ptr workspace;
    check(cupool_scope_create(pool, stream, NULL, &scope));
    check(cupool_scope_upload(scope, (uintptr_t)a, sizeof a, &on_gpu[0]));
    check(cupool_scope_upload(scope, (uintptr_t)b, sizeof b, &on_gpu[1]));
    check(cupool_scope_alloc(scope, sizeof product, &on_gpu[2]));
    check(cupool_scope_alloc(scope, WORKSPACE_BYTES, &workspace));

    /* All of this is on one stream, so nothing waits until the download. */
    check_cublas(cublasSetWorkspace(cublas, pointer(workspace), WORKSPACE_BYTES));
    check_cublas(cublasSgemm(cublas, CUBLAS_OP_N, CUBLAS_OP_N, N, N, N, &one, pointer(on_gpu[0]), N,
                             pointer(on_gpu[1]), N, &zero, pointer(on_gpu[2]), N));
    check(cupool_copy((uintptr_t)product, on_gpu[2], sizeof product, stream, 0));
    check(cupool_release(scope));
}

int main(void) {
    /* cupool opens the context that the runtime uses. */
    cupool_device device;
    cupool_pool pool;
    check(cupool_device_open(0, &device));
    check(cupool_device_default_pool(device, &pool));

    cudaStream_t native;
    cupool_stream stream;
    cublasHandle_t cublas;
    check_runtime(cudaStreamCreateWithFlags(&native, cudaStreamNonBlocking));
    check(cupool_stream_wrap(device, native, CUPOOL_BORROWED, 0, &stream));
    check_cublas(cublasCreate(&cublas));
    check_cublas(cublasSetStream(cublas, native));

    for (int column = 0; column < N; column++) {
        for (int row = 0; row < N; row++) {
            a[column][row] = (float)((row + 2 * column) % 7);
            b[column][row] = (float)((3 * row + column) % 5);
        }
    }
    multiply(cublas, pool, stream);
    for (int column = 0; column < N; column++) {
        for (int row = 0; row < N; row++) {
            float sum = 0;
            for (int i = 0; i < N; i++)
                sum += a[i][row] * b[column][i];
            require(product[column][row] == sum, "the product is wrong");
        }
    }
    printf("cuBLAS multiplied two %d x %d matrices in cupool's memory, as the CPU does\n", N, N);

    check_cublas(cublasDestroy(cublas));
    check(cupool_stream_synchronize(stream));
    check(cupool_release(stream));
    check_runtime(cudaStreamDestroy(native));
    check(cupool_release(pool));
    check(cupool_release(device));
    return 0;
}

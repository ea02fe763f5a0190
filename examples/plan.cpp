// Plans three buffers from C++, with the header and library of an installed mempool:
//
//     include=$(python -c "import mempool; print(mempool.get_include())")
//     library=$(python -c "import mempool; print(mempool.get_library())")
//     c++ plan.cpp -I"$include" "$library" -Wl,-rpath,"$(dirname "$library")" -o plan
#include <mempool/plan.h>

#include <iostream>
#include <vector>

int main() {
    struct Tensor {
        const char *name;
        int64_t first_step, last_step, bytes;
    };
    const Tensor tensors[] = {
        {"input", 0, 1, 4096}, {"hidden", 1, 2, 1024}, {"output", 2, 3, 4096}};

    std::vector<mp_plan_buffer> buffers;
    std::vector<mp_plan_use> uses;
    for (const Tensor &tensor : tensors) {
        const auto index = static_cast<int64_t>(buffers.size());
        buffers.push_back({tensor.bytes, 64, MP_PLAN_NONE, MP_PLAN_NONE});
        uses.push_back({index, tensor.first_step, tensor.last_step + 1, 0, tensor.bytes});
    }

    mp_plan_request request{};
    request.buffers = buffers.data();
    request.buffer_count = static_cast<int64_t>(buffers.size());
    request.uses = uses.data();
    request.use_count = static_cast<int64_t>(uses.size());
    request.capacity = MP_PLAN_NONE;
    request.time_limit = 1.0;
    request.threads = 1;

    std::vector<int64_t> offsets(buffers.size());
    mp_plan_result result{};
    result.offsets = offsets.data();
    if (const mp_plan_status status = mp_plan_offsets(&request, &result)) {
        std::cerr << "planning failed with status " << status << '\n';
        return 1;
    }
    std::cout << "arena " << result.size << '\n';
    for (size_t i = 0; i < offsets.size(); i++)
        std::cout << tensors[i].name << ' ' << offsets[i] << '\n';
}

#include "python/array_pool.hpp"

#include <nanobind/stl/shared_ptr.h>
#include <sys/mman.h>

namespace stepwell {
namespace {

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
    const Block& block = *nb::inst_ptr<Block>(self);
    return PyBuffer_FillInfo(view, self, block.pages.front().data, Py_ssize_t(block.size), 0, flags);
}

}  // namespace

ArrayPool::Pages ArrayPool::take(size_t size) {
    size = (size + 4095) / 4096 * 4096;
    Pages taken;
    for (auto at = idle_.begin(); at != idle_.end(); ++at) {
        if (at->size < size || at->size > size + size / 8) continue;
        idle_bytes_ -= at->size;
        taken.splice(taken.end(), idle_, at);
        return taken;
    }
    try {
        taken.emplace_back(-1, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON);
    } catch (const Failure&) {
        throw std::bad_alloc();
    }
#ifdef MADV_HUGEPAGE
    madvise(taken.front().data, size, MADV_HUGEPAGE);
#endif
    return taken;
}

void ArrayPool::give(Pages& pages) {
    if (pages.front().size > limit_) return;
    idle_bytes_ += pages.front().size;
    idle_.splice(idle_.begin(), pages);
    set_limit(limit_);
}

void ArrayPool::set_limit(size_t limit) {
    limit_ = limit;
    while (idle_bytes_ > limit_ || idle_.size() > 256) {
        idle_bytes_ -= idle_.back().size;
        idle_.pop_back();
    }
}

void bind_array_pool(nb::module_& module) {
    static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}};
    nb::class_<Block>(module, "Block", nb::type_slots(slots));
    nb::class_<ArrayPool>(module, "ArrayPool")
        .def(nb::init<>())
        .def("set_limit", &ArrayPool::set_limit)
        .def_prop_ro("limit", &ArrayPool::limit)
        .def("allocate", [](std::shared_ptr<ArrayPool> self, size_t size) { return new Block(std::move(self), size); });
}

}  // namespace stepwell

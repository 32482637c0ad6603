#define PY_SSIZE_T_CLEAN
#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/cpu.hpp"
#include "python/session.hpp"

using namespace stepwell;

namespace {

// Never freed, since errors can be raised until the interpreter is gone.
PyObject* make_error = nullptr;

void translate(const std::exception_ptr& thrown, void*) {
    try {
        std::rethrow_exception(thrown);
    } catch (const Failure& failure) {
        PyObject* error;
        or_sleep_for_ever([&] {
            error = PyObject_CallFunction(make_error, "sLsy#s", failure.kind, static_cast<long long>(failure.number),
                                          failure.what, failure.path.data(), Py_ssize_t(failure.path.size()),
                                          failure.table.c_str());
        });
        if (error) PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error)), error);
        Py_XDECREF(error);
    }
}

// Gives a range's blocks back to the filesystem, where it can take them. Python has no call for this.
void punch_hole([[maybe_unused]] int fd, [[maybe_unused]] u64 offset, [[maybe_unused]] u64 size) {
#ifdef FALLOC_FL_PUNCH_HOLE
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, off_t(offset), off_t(size));
#endif
}

// When the file was created, in nanoseconds, or 0. Unlike an inode's number it never comes round again.
u64 birth_time([[maybe_unused]] int fd) {
#ifdef STATX_BTIME
    struct statx facts{};
    if (statx(fd, "", AT_EMPTY_PATH, STATX_BTIME, &facts) == 0)
        return u64(facts.stx_btime.tv_sec) * 1'000'000'000 + facts.stx_btime.tv_nsec;
#endif
    return 0;
}

// Has a network filesystem ask its server about the file, and drop what it has cached if that has changed.
void revalidate([[maybe_unused]] int fd) {
#ifdef AT_STATX_FORCE_SYNC
    ReleaseIf released(true);
    struct statx facts{};
    statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_MTIME | STATX_SIZE, &facts);
#endif
}

}  // namespace

NB_MODULE(_loops, module) {
    // Stores that are still open at exit are no leak worth a page of warnings.
    nb::set_leak_warnings(false);
    nb::register_exception_translator(translate);
    module.def("set_error_factory", [](nb::object factory) { make_error = factory.release().ptr(); });
    module.def("use_vector_unit", [](bool wanted) { return vector_unit = wanted && detect_vector_unit(); });
    module.def("punch_hole", &punch_hole);
    module.def("revalidate", &revalidate);
    module.def("birth_time", &birth_time);
    module.attr("MAX_TABLES") = MAX_TABLES;
    bind_array_pool(module);
    bind_session(module);
    bind_layout(module);
    bind_messages(module);
    bind_table(module);
}

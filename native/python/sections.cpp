// Context managers that no KeyboardInterrupt can leave entered.
//
// They are native, so that no interrupt can arrive between taking a lock and entering the block. One can still arrive
// at the end of the block, where Python then skips `__exit__`. So each manager is made for one `with`, and its
// destructor leaves the block too.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "python/session.hpp"

namespace stepwell {
namespace {

// Holds the locks of one or more stores.
class Section {
public:
    Section(std::vector<std::shared_ptr<Session>> sessions, Access access, bool wait = true)
        : sessions_(std::move(sessions)), access_(access), wait_(wait) {}
    Section(const Section&) = delete;
    ~Section() {
        if (thread_ == std::this_thread::get_id()) leave();
    }

    bool enter() {
        thread_ = std::this_thread::get_id();
        try {
            for (; entered_ < sessions_.size(); ++entered_)
                if (!sessions_[entered_]->enter(access_, wait_)) return false;
            return true;
        } catch (...) {
            leave();
            throw;
        }
    }
    void leave() {
        while (entered_) sessions_[--entered_]->leave(access_);
    }

private:
    std::vector<std::shared_ptr<Session>> sessions_;
    Access access_;
    bool wait_;
    size_t entered_ = 0;
    std::thread::id thread_;
};

// Calls `release` at the end, and once more if that call was cut short.
class Finally {
public:
    // `acquire` must be None or built in. If it returns False, there is nothing to release.
    Finally(nb::object release, nb::object acquire) : release_(std::move(release)), acquire_(std::move(acquire)) {}
    Finally(const Finally&) = delete;
    ~Finally() {
        if (!entered_) return;
        const nb::error_scope kept;
        try {
            leave();
        } catch (const nb::python_error&) {
            // The error that cut the first call short is on its way.
        }
    }

    bool enter() { return entered_ = acquire_.is_none() || !call_python(acquire_).is(Py_False); }
    void leave() {
        if (entered_) call_python(release_);
        entered_ = false;
    }

private:
    nb::object release_, acquire_;
    bool entered_ = false;
};

}  // namespace

void bind_sections(nb::module_& module, nb::class_<Session>& session) {
    using namespace nb::literals;
    nb::class_<Section>(module, "Section")
        .def("__enter__", &Section::enter)
        .def("__exit__", [](Section& self, nb::args) { self.leave(); });
    module.def("lock_all", [](std::vector<std::shared_ptr<Session>> sessions) {
        return new Section(std::move(sessions), Access::READ);
    });
    session.def("locked", [](std::shared_ptr<Session> self) { return new Section({std::move(self)}, Access::READ); })
        .def("locked_if_free",
             [](std::shared_ptr<Session> self) { return new Section({std::move(self)}, Access::READ, /*wait=*/false); })
        .def("changing", [](std::shared_ptr<Session> self) { return new Section({std::move(self)}, Access::CHANGE); });

    nb::class_<Finally>(module, "Finally")
        .def(nb::init<nb::object, nb::object>(), "release"_a, "acquire"_a = nb::none())
        .def("__enter__", &Finally::enter)
        .def("__exit__", [](Finally& self, nb::args) { self.leave(); });
}

}  // namespace stepwell

// `Volume`: the lock, the heads, the caches' limits, forking and closing.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "python/session.hpp"

namespace stepwell {

using namespace nb::literals;

// Signal handlers run in the middle of a wait for the lock.
static thread_local int handling_signals = 0;

void Session::enter(bool change) {
    Lock& lock = open().lock;
    if (lock.held() && changing) throw Failure{"nested", -1, "", volume->path};
    if (!lock.try_acquire()) {
        Call call(*this);
        nb::gil_scoped_release released;
        int times = 0;
        lock.acquire([&](u32 pid) {
            nb::gil_scoped_acquire acquired;
            ++handling_signals;
            const bool raised = PyErr_CheckSignals();
            --handling_signals;
            if (raised) throw nb::python_error();
            open();
            host.attr("waiting")(pid, ++times);
        });
    }
    try {
        changing = true;
        if (open().stale()) host.attr("refresh")();
        volume->frees_seen = volume->word(FREES);
        changing = change;
    } catch (...) {
        leave(true);
        throw;
    }
}

void Session::leave(bool change) {
    if (change) changing = false;
    volume->lock.release();
}

void Session::close() {
    if (std::exchange(closed, true)) return;
    while (calls || volume->lock.held_by_any_thread()) {
        nb::gil_scoped_release released;
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    volume->data.close(), volume->heads.close();
    volume->cache = {};
    pool->set_limit(0);
    appender.reset(), reader.reset(), gatherer.reset(), assistant.reset();
}

namespace {

// A context manager. It is native so that no KeyboardInterrupt can fall between the lock and the `with`.
struct Section {
    std::shared_ptr<Session> session;
    bool change;
};

using Checkpoint = std::tuple<u64, u64, u64, u64, u64, double, i64>;

Head& head(Session& session, size_t slot) {
    if (slot >= MAX_TABLES) throw nb::index_error();
    return session.open().head(slot);
}

std::atomic<u64>& word(Session& session, size_t index) {
    if (index >= WORDS) throw nb::index_error();
    return session.open().word(index);
}

// Returns whether another thread had the lock, so that what it guards can't be trusted or freed.
bool after_fork(Session& session) {
    Volume& volume = session.open();
    const bool torn = volume.lock.held_by_any_thread();
    session.calls = 0, session.changing = session.assisting = false;
    // Its thread is the parent's.
    static_cast<void>(session.assistant.release());
    if (torn) {
        static_cast<void>(session.appender.release()), static_cast<void>(session.reader.release());
        session.appender = std::make_unique<Appender>(), session.reader = std::make_unique<Reader>();
        const size_t limit = volume.cache.limit;
        (new (&volume.cache) Cache())->limit = limit;
        volume.stream_bytes = 0;
    }
    volume.lock.after_fork();
    return torn;
}

}  // namespace

void bind_volume(nb::module_& module) {
    module.def("try_gate", &try_gate);
    module.def("release_gate", &release_gate);

    nb::class_<Section>(module, "Section")
        .def("__enter__", [](Section& self) { self.session->enter(self.change); })
        .def("__exit__", [](Section& self, nb::args) { self.session->leave(self.change); });

    nb::class_<Session>(module, "Volume")
        .def("__init__",
             [](Session* self, nb::bytes name, int data, int heads, int locks, u64 mapped, bool mapped_writes,
                bool frozen, nb::object host) {
                 const std::string path(name.c_str(), name.size());
                 try {
                     auto volume = std::make_shared<Volume>(path, data, heads, locks, mapped, mapped_writes, frozen);
                     new (self) Session();
                     self->volume = std::move(volume), self->host = std::move(host);
                 } catch (Failure& failure) {
                     failure.path = path;
                     throw;
                 }
             })
        .def(
            "section", [](std::shared_ptr<Session> self, bool change) { return Section{std::move(self), change}; },
            "change"_a)
        .def("close", &Session::close)
        .def("before_fork", [](Session& self) { self.assistant.reset(); })
        .def("after_fork", &after_fork)
        .def("part_from_children", [](Session& self) { self.open().lock.part_from_children(); })
        .def("in_use_by_this_thread", [](Session& self) { return self.volume->lock.held() || handling_signals; })
        .def("in_mid_change", [](Session& self) { return self.volume->lock.held() && self.changing; })
        .def("alone", [](Session& self) { return self.open().lock.alone(); })
        .def("get", [](Session& self, size_t index) { return word(self, index).load(); })
        .def("set", [](Session& self, size_t index, u64 value) { word(self, index) = value; })
        .def("caught_up",
             [](Session& self, u64 journal, u32 flushes) {
                 Volume& volume = self.open();
                 volume.journal_seen = journal, volume.frees_seen = volume.word(FREES), volume.flushes = flushes;
             })
        .def(
            "checkpoint",
            [](Session& self, size_t slot) {
                const Head& h = head(self, slot);
                const Counters& c = h.current();
                return Checkpoint{
                    h.next(), c.blob, c.episodes, c.ragged, c.gap, c.top_priority, h.prioritizing ? -1 : i64(h.summed)};
            })
        .def(
            "restore",
            [](Session& self, size_t slot, const Checkpoint& from, bool interrupted) {
                const auto [next, blob, episodes, ragged, gap, top_priority, summed] = from;
                Head& h = head(self, slot);
                h.publish(next, {blob, episodes, ragged, gap, top_priority});
                h.summed = std::max<i64>(summed, 0), h.prioritizing = summed < 0, h.updating = h.touched = interrupted;
                h.appending = interrupted && h.appending == 1;
                // Above every stamp of an earlier run, so that those nodes aren't taken for changed.
                h.updates = u64(self.volume->flushes) << 32;
            },
            "slot"_a, "checkpoint"_a, "interrupted"_a = false)
        .def("sound", [](Session& self, size_t slot) { return head(self, slot).sound(); })
        .def("appending", [](Session& self, size_t slot) { return head(self, slot).appending == 1; })
        .def("touched",
             [](Session& self, size_t count) {
                 std::vector<size_t> slots;
                 for (size_t slot = 0; slot < count; ++slot)
                     if (head(self, slot).touched) slots.push_back(slot);
                 return slots;
             })
        .def("touch", [](Session& self, size_t slot, bool touched) { head(self, slot).touched = touched; })
        .def(
            "set_limits",
            [](Session& self, u64 mapped, size_t encoders, u64 streams, size_t outputs, bool assistant) {
                Volume& volume = self.open();
                volume.data.limit_mapping(mapped);
                volume.cache.limit = encoders, volume.stream_limit = streams;
                self.pool->set_limit(outputs);
                if (!(self.may_assist = assistant)) self.assistant.reset();
            },
            "mapped"_a, "encoders"_a, "streams"_a, "outputs"_a, "assistant"_a)
        .def("used_memory",
             [](Session& self) {
                 const Volume& volume = self.open();
                 return volume.data.mapped_bytes() + volume.cache.used + volume.stream_bytes + self.pool->idle_bytes();
             })
        .def("allocate", [](Session& self, size_t size) { return new Block(self.pool, size); });
}

}  // namespace stepwell

// `Session`: the lock, the heads, the caches' limits, forking and closing.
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

void Session::enter(Access access) {
    Lock& lock = open().lock;
    if (lock.held() && changing) throw Failure{"nested", -1, "", store->path};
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
            engine.attr("waiting")(pid, ++times);
        });
    }
    try {
        changing = true;
        if (open().stale()) engine.attr("refresh")();
        store->frees_seen = store->word(FREES);
        changing = access == Access::CHANGE;
    } catch (...) {
        leave(Access::CHANGE);
        throw;
    }
}

void Session::leave(Access access) {
    if (access == Access::CHANGE) changing = false;
    store->lock.release();
}

void Session::close() {
    if (std::exchange(closed, true)) return;
    while (calls || store->lock.held_by_any_thread()) {
        nb::gil_scoped_release released;
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    store->data.close();
    store->heads.close();
    store->cache = {};
    pool->set_limit(0);
    appender.reset();
    reader.reset();
    gatherer.reset();
    helper.reset();
}

namespace {

// A context manager. It is native so that no KeyboardInterrupt can fall between the lock and the `with`.
struct Section {
    std::shared_ptr<Session> session;
    Access access;
};

using Checkpoint = std::tuple<u64, u64, u64, u64, u64, double, i64>;

Head& head(Session& session, size_t table_id) {
    if (table_id >= MAX_TABLES) throw nb::index_error();
    return session.open().head(table_id);
}

std::atomic<u64>& word(Session& session, size_t index) {
    if (index >= WORDS) throw nb::index_error();
    return session.open().word(index);
}

// Returns whether another thread had the lock, so that what it guards can't be trusted or freed.
bool after_fork(Session& session) {
    StoreState& store = session.open();
    const bool torn = store.lock.held_by_any_thread();
    session.calls = 0;
    session.changing = session.helper_is_busy = false;
    // Its thread is the parent's.
    static_cast<void>(session.helper.release());
    if (torn) {
        static_cast<void>(session.appender.release());
        static_cast<void>(session.reader.release());
        session.appender = std::make_unique<Appender>();
        session.reader = std::make_unique<Reader>();
        const size_t limit = store.cache.limit;
        (new (&store.cache) Cache())->limit = limit;
        store.stream_bytes = 0;
    }
    store.lock.after_fork();
    return torn;
}

}  // namespace

void bind_session(nb::module_& module) {
    module.def("try_gate", &try_gate);
    module.def("release_gate", &release_gate);

    nb::class_<Section>(module, "Section")
        .def("__enter__", [](Section& self) { self.session->enter(self.access); })
        .def("__exit__", [](Section& self, nb::args) { self.session->leave(self.access); });

    nb::class_<Session>(module, "Session")
        .def(
            "__init__",
            [](Session* self, nb::bytes name, int data, int heads, int locks, u64 mapped, bool mapped_writes,
               bool frozen, nb::object engine) {
                const std::string path(name.c_str(), name.size());
                try {
                    auto store = std::make_shared<StoreState>(path, data, heads, locks, mapped, mapped_writes, frozen);
                    new (self) Session();
                    self->store = std::move(store);
                    self->engine = std::move(engine);
                } catch (Failure& failure) {
                    failure.path = path;
                    throw;
                }
            },
            "path"_a, "data"_a, "heads"_a, "locks"_a, "mapped"_a, "mapped_writes"_a, "frozen"_a, "engine"_a)
        .def(
            "section",
            [](std::shared_ptr<Session> self, bool change) {
                return Section{std::move(self), change ? Access::CHANGE : Access::READ};
            },
            "change"_a)
        .def("close", &Session::close)
        .def("before_fork", [](Session& self) { self.helper.reset(); })
        .def("after_fork", &after_fork)
        .def("part_from_children", [](Session& self) { self.open().lock.part_from_children(); })
        .def("in_use_by_this_thread", [](Session& self) { return self.store->lock.held() || handling_signals; })
        .def("in_mid_change", [](Session& self) { return self.store->lock.held() && self.changing; })
        .def("alone", [](Session& self) { return self.open().lock.alone(); })
        .def("get", [](Session& self, size_t index) { return word(self, index).load(); })
        .def("set", [](Session& self, size_t index, u64 value) { word(self, index) = value; })
        .def("caught_up",
             [](Session& self, u64 journal, u32 flushes) {
                 StoreState& store = self.open();
                 store.journal_seen = journal;
                 store.frees_seen = store.word(FREES);
                 store.flushes = flushes;
             })
        .def("checkpoint",
             [](Session& self, size_t table_id) {
                 const Head& its_head = head(self, table_id);
                 const Counters& counters = its_head.current();
                 return Checkpoint{its_head.next(),
                                   counters.blob,
                                   counters.episodes,
                                   counters.ragged,
                                   counters.gap,
                                   counters.top_priority,
                                   its_head.prioritizing ? -1 : i64(its_head.summed)};
             })
        .def(
            "restore",
            [](Session& self, size_t table_id, const Checkpoint& from, bool interrupted) {
                const auto [next, blob, episodes, ragged, gap, top_priority, summed] = from;
                Head& its_head = head(self, table_id);
                its_head.publish(next, {blob, episodes, ragged, gap, top_priority});
                its_head.summed = std::max<i64>(summed, 0);
                its_head.prioritizing = summed < 0;
                its_head.updating = its_head.touched = interrupted;
                its_head.appending = interrupted && its_head.appending == 1;
                // Above every stamp of an earlier run, so that those nodes aren't taken for changed.
                its_head.updates = u64(self.store->flushes) << 32;
            },
            "table_id"_a, "checkpoint"_a, "interrupted"_a = false)
        .def("sound", [](Session& self, size_t table_id) { return head(self, table_id).sound(); })
        .def("appending", [](Session& self, size_t table_id) { return head(self, table_id).appending == 1; })
        .def("touched",
             [](Session& self, size_t count) {
                 std::vector<size_t> table_ids;
                 for (size_t table_id = 0; table_id < count; ++table_id)
                     if (head(self, table_id).touched) table_ids.push_back(table_id);
                 return table_ids;
             })
        .def("touch", [](Session& self, size_t table_id, bool touched) { head(self, table_id).touched = touched; })
        .def(
            "set_limits",
            [](Session& self, u64 mapped, size_t encoders, u64 streams, size_t outputs, bool helper) {
                StoreState& store = self.open();
                store.data.limit_mapping(mapped);
                store.cache.limit = encoders;
                store.stream_limit = streams;
                self.pool->set_limit(outputs);
                self.may_use_helper = helper;
                if (!helper) self.helper.reset();
            },
            "mapped"_a, "encoders"_a, "streams"_a, "outputs"_a, "helper"_a)
        .def("used_memory",
             [](Session& self) {
                 const StoreState& store = self.open();
                 return store.data.mapped_bytes() + store.cache.used + store.stream_bytes + self.pool->idle_bytes();
             })
        .def_ro("pool", &Session::pool);
}

}  // namespace stepwell

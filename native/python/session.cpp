// `Session`: the lock, the heads, the caches' limits, forking and closing.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "base/clock.hpp"
#include "python/session.hpp"

namespace stepwell {

using namespace nb::literals;

// Signal handlers run in the middle of a wait for the lock.
static thread_local int handling_signals = 0;

void Session::wait_for_lock() {
    Call call(*this);
    ReleaseIf released(true);
    int times = 0;
    store->lock.acquire([&](u32 pid) {
        WithGil gil;
        ++handling_signals;
        const bool raised = PyErr_CheckSignals();
        --handling_signals;
        if (raised) throw nb::python_error();
        open();
        call_python(engine.attr("waiting"), pid, ++times);
    });
}

void Session::check_standing() {
    if (closed || (closer != std::thread::id() && closer != std::this_thread::get_id())) throw Failure{"closed"};
    taken_over |= host && store->word(BOOT).load(std::memory_order_relaxed) != host;
    if (taken_over) throw Failure{"taken over"};
}

bool Session::enter(Access access, bool wait) {
    Lock& lock = store->lock;
    const bool again = lock.held();
    try {
        if (again && changing) throw Failure{"nested"};
        if (!again) check_standing();
        if (!lock.try_acquire()) {
            if (!wait) return false;
            wait_for_lock();
        }
        try {
            changing = true;
            if (!again) check_standing();
            if (store->stale()) call_python(engine.attr("refresh"));
            if (host && (store->data.write_failed || milliseconds_now() >= lease_ends))
                call_python(engine.attr("renew_lease"));
            store->frees_seen = store->word(FREES);
            changing = access == Access::CHANGE;
            return true;
        } catch (...) {
            leave(Access::CHANGE);
            throw;
        }
    } catch (Failure& failure) {
        failure.path = store->path;
        throw;
    }
}

void Session::leave(Access access) {
    // A child that was forked inside a section never had the lock.
    if (!store->lock.held()) return;
    if (access == Access::CHANGE) changing = false;
    if (store->changes_expire && store->lock.held_once()) store->forget_changes();
    if (scratch_is_too_large && store->lock.held_once()) {
        scratch_is_too_large = false;
        appender = std::make_unique<Appender>();
        reader = std::make_unique<Reader>();
        gatherers->free_idle();
        helpers.clear();
    }
    store->lock.release();
}

void Session::close() {
    closed = true;
    while (calls || store->lock.held_by_any_thread()) {
        ReleaseIf released(true);
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    store->close();
    pool->set_limit(0);
    store->read_cache->set_limit(0);
    appender.reset();
    reader.reset();
    gatherers->free_idle();
    helpers.clear();
}

namespace {

using Checkpoint = std::tuple<u64, u64, u64, u64, u64, double, i64, u64>;

size_t checked(size_t table_id) {
    if (table_id >= MAX_TABLES) throw nb::index_error();
    return table_id;
}

const Head& head(Session& session, size_t table_id) { return session.open().head(checked(table_id)); }

// Runs `job(store)`, and adds to a failure where it happened.
template <class Job>
auto with_store(Session& session, Job job) {
    try {
        return job(session.open());
    } catch (Failure& failure) {
        failure.path = session.store->path;
        throw;
    }
}

template <class Change>
void change_head(Session& session, size_t table_id, Change change) {
    with_store(session, [&](StoreState& store) { change(store.head_to_change(checked(table_id))); });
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
    session.changing = session.helpers_are_busy = false;
    // Their threads are the parent's.
    for (auto& helper : session.helpers) static_cast<void>(helper.release());
    session.helpers.clear();
    session.own_cores.reset();
    const size_t gatherers = session.gatherers.release()->limit();
    session.gatherers = std::make_unique<GathererPool>();
    session.gatherers->set_limit(gatherers);
    store.data.after_fork();
    if (auto fresh = store.read_cache->after_fork()) {
        static_cast<void>(store.read_cache.release());
        store.read_cache = std::move(fresh);
    }
    if (torn) {
        static_cast<void>(session.appender.release());
        static_cast<void>(session.reader.release());
        session.appender = std::make_unique<Appender>();
        session.reader = std::make_unique<Reader>();
        for (Cache* cache : {&store.histories, &store.bases}) {
            const size_t limit = cache->limit;
            (new (cache) Cache())->limit = limit;
        }
        store.stream_bytes = 0;
    }
    store.lock.after_fork();
    return torn;
}

}  // namespace

void bind_session(nb::module_& module) {
    module.def("try_gate", [](int fd, bool writable, nb::bytes path) {
        try {
            return try_gate(fd, writable);
        } catch (Failure& failure) {
            failure.path.assign(path.c_str(), path.size());
            throw;
        }
    });
    module.def("release_gate", &release_gate);
    module.def("catch_write_faults", &catch_write_faults);

    nb::class_<Session> session(module, "Session");
    bind_sections(module, session);
    session
        .def(
            "__init__",
            [](Session* self, nb::bytes name, int data, int heads, int locks, u64 mapped, bool mapped_writes,
               bool readonly, nb::object engine) {
                const std::string path(name.c_str(), name.size());
                try {
                    auto store = std::make_shared<StoreState>(path, StoreFiles{data, heads, locks}, mapped,
                                                              mapped_writes, readonly);
                    new (self) Session();
                    self->store = std::move(store);
                    self->engine = std::move(engine);
                } catch (Failure& failure) {
                    failure.path = path;
                    throw;
                }
            },
            "path"_a, "data"_a, "heads"_a, "locks"_a, "mapped"_a, "mapped_writes"_a, "readonly"_a, "engine"_a)
        .def("shut_others_out", [](Session& self) { self.closer = std::this_thread::get_id(); })
        .def("hold_lease",
             [](Session& self, u64 host, u64 milliseconds) {
                 self.host = host;
                 self.lease_ends = milliseconds_now() + milliseconds;
             })
        .def_rw("taken_over", &Session::taken_over)
        .def("follow_heads", [](Session& self, bool follow) { self.open().follow_heads(follow); })
        .def("free_scratch", [](Session& self) { self.scratch_is_too_large = true; })
        .def("take_write_failure", [](Session& self) { return std::exchange(self.open().data.write_failed, false); })
        .def("close", &Session::close)
        .def("before_fork", [](Session& self) { self.helpers.clear(); })
        .def("after_fork", &after_fork)
        .def("part_from_children", [](Session& self) { self.open().lock.part_from_children(); })
        .def("in_use_by_this_thread", [](Session& self) { return self.store->lock.held() || handling_signals; })
        .def("in_mid_change", [](Session& self) { return self.store->lock.held() && self.changing; })
        .def("alone",
             [](Session& self) {
                 return with_store(self, [](StoreState& store) { return !store.lock.has_other_writers(); });
             })
        .def("has_readers",
             [](Session& self) {
                 return with_store(self, [](StoreState& store) { return store.lock.has_other_readers(); });
             })
        .def("has_older_users",
             [](Session& self) {
                 return with_store(self, [](StoreState& store) { return store.lock.has_older_users(); });
             })
        .def("user", [](Session& self) { return self.open().lock.user(); })
        .def("get", [](Session& self, size_t index) { return word(self, index).load(); })
        .def("set",
             [](Session& self, size_t index, u64 value) {
                 if (self.store->readonly) throw std::logic_error("the store is read-only");
                 with_store(self, [&](StoreState&) {
                     auto& target = word(self, index);
                     write_or_fail([&] { target = value; });
                 });
             })
        .def("caught_up",
             [](Session& self, u64 journal, u32 flushes) {
                 StoreState& store = self.open();
                 // Space that was freed may be used again, and must not show what the overlay had there.
                 if (store.follows_heads()) store.forget_changes();
                 store.journal_seen = journal;
                 store.frees_seen = store.word(FREES);
                 store.flushes = flushes;
             })
        .def("checkpoint",
             [](Session& self, size_t table_id) {
                 // A reader's own sums go with the bytes that it reads.
                 StoreState& store = self.open();
                 const Head& its_head = store.follows_heads() && store.lock.held()
                                            ? store.head_to_change(checked(table_id))
                                            : head(self, table_id);
                 const Counters& counters = its_head.current();
                 return Checkpoint{its_head.next(),
                                   counters.blob,
                                   counters.episodes,
                                   counters.ragged,
                                   counters.gap,
                                   counters.top_priority,
                                   its_head.prioritizing ? -1 : i64(its_head.summed),
                                   its_head.labels_end()};
             })
        .def(
            "restore",
            [](Session& self, size_t table_id, const Checkpoint& from, bool interrupted) {
                change_head(self, table_id, [&](Head& its_head) {
                    const auto [next, blob, episodes, ragged, gap, top_priority, summed, labels] = from;
                    its_head.publish(next, {blob, episodes, ragged, gap, top_priority}, labels);
                    its_head.summed = std::max<i64>(summed, 0);
                    its_head.prioritizing = summed < 0;
                    its_head.updating = interrupted;
                    its_head.touched = interrupted;
                    its_head.appending = interrupted && its_head.appending == 1;
                    // Above every stamp of an earlier run, so that those nodes aren't taken for changed.
                    its_head.updates = u64(self.store->flushes) << 32;
                });
            },
            "table_id"_a, "checkpoint"_a, "interrupted"_a = false)
        .def("publish_labels",
             [](Session& self, size_t table_id, u64 end) {
                 change_head(self, table_id,
                             [&](Head& its_head) { its_head.publish(its_head.next(), its_head.current(), end); });
             })
        .def("labels_end", [](Session& self, size_t table_id) { return head(self, table_id).labels_end(); })
        .def("sound", [](Session& self, size_t table_id) { return head(self, table_id).sound(); })
        .def("unfinished_append",
             [](Session& self, size_t table_id) -> std::optional<u64> {
                 const Head& its_head = self.open().head_in_file(checked(table_id));
                 return its_head.sound() && its_head.appending == 1 ? std::optional(its_head.next()) : std::nullopt;
             })
        .def("appending", [](Session& self, size_t table_id) { return head(self, table_id).appending == 1; })
        .def("touched",
             [](Session& self, size_t count) {
                 std::vector<size_t> table_ids;
                 for (size_t table_id = 0; table_id < count; ++table_id)
                     if (head(self, table_id).touched) table_ids.push_back(table_id);
                 return table_ids;
             })
        .def("touch",
             [](Session& self, size_t table_id, bool touched) {
                 change_head(self, table_id, [&](Head& its_head) { its_head.touched = touched; });
             })
        .def(
            "set_limits",
            [](Session& self, u64 mapped, size_t encoders, size_t read_cache, u64 streams, size_t outputs,
               size_t gatherers, size_t helpers) {
                StoreState& store = self.open();
                store.data.limit_mapping(mapped);
                store.bases.limit = encoders / 8;
                store.histories.limit = encoders - store.bases.limit;
                store.read_cache->set_limit(read_cache);
                // A store that encodes nothing has that share for its overlay.
                store.data.overlay_limit = encoders;
                self.gatherers->set_limit(gatherers);
                store.stream_limit = streams;
                self.pool->set_limit(outputs);
                self.helper_limit = helpers;
                if (self.helpers.size() > helpers) self.helpers.resize(helpers);
            },
            "mapped"_a, "encoders"_a, "read_cache"_a, "streams"_a, "outputs"_a, "gatherers"_a, "helpers"_a)
        .def("used_memory",
             [](Session& self) {
                 const StoreState& store = self.open();
                 return store.data.mapped_bytes() + store.data.overlay_bytes() + store.histories.used +
                        store.bases.used + store.stream_bytes + store.read_cache->used() + self.pool->idle_bytes();
             })
        .def_ro("pool", &Session::pool);
}

}  // namespace stepwell

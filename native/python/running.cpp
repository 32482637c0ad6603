// Runs a gather: with or without the GIL, and on as many threads as pay.
#include <sys/resource.h>

#include <cmath>

#include "python/session.hpp"

namespace stepwell {
namespace {

// Waking a thread costs the waker some microseconds, and the thread starts about 30 later. With each costing this many
// nanoseconds, the best number of threads is the square root of the work divided by it.
constexpr double WAKING = 14'000;
// A thread claims about this many nanoseconds of work at a time.
constexpr double CLAIM = 2'000;
// More threads don't help, since all wait for the same memory.
constexpr size_t MAX_THREADS = 8;

long major_faults() {
    rusage usage{};
#ifdef RUSAGE_THREAD
    getrusage(RUSAGE_THREAD, &usage);
#endif
    return usage.ru_majflt;
}

// How many threads should share this many nanoseconds of work, the caller's included. Under the GIL.
size_t thread_count(Session& session, size_t samples, double work) {
    const size_t wanted = std::min({size_t(std::sqrt(work / WAKING)), samples, session.helper_limit + 1, MAX_THREADS});
    if (wanted < 2 || session.helpers_are_busy) return 1;
    return std::max<size_t>(1, std::min({wanted, session.own_cores.value_or(1), HelperThread::allowed_cores()}));
}

// Borrows the session's helpers, of which it uses the first `count`. Under the GIL.
struct BorrowedHelpers {
    BorrowedHelpers(Session& session, size_t wanted) : session(session) {
        if (!wanted) return;
        try {
            while (session.helpers.size() < wanted) session.helpers.push_back(std::make_unique<Helper>());
        } catch (const std::system_error&) {
            session.own_cores = session.helpers.size() + 1;
        }
        count = std::min(wanted, session.helpers.size());
        if (!count) return;
        helpers.swap(session.helpers);
        session.helpers_are_busy = true;
    }
    ~BorrowedHelpers() {
        if (!count) return;
        helpers.resize(std::min(helpers.size(), session.helper_limit));
        session.helpers.swap(helpers);
        session.helpers_are_busy = false;
    }

    // Runs `job(gatherer)` here, and on each helper that wakes before it is done. Throws what any of them threw.
    template <class Job>
    void run(Gatherer& own, Job job) {
        for (size_t i = 0; i < count; ++i) {
            Helper& helper = *helpers[i];
            helper.thread.offer(helper.job = [&job, &helper] { job(helper.gatherer); });
        }
        std::exception_ptr error;
        try {
            job(own);
        } catch (...) {
            error = std::current_exception();
        }
        for (size_t i = 0; i < count; ++i)
            if (const auto theirs = helpers[i]->thread.withdraw(); !error) error = theirs;
        if (error) std::rethrow_exception(error);
    }

    Session& session;
    Helpers helpers;
    size_t count = 0;
};

// Keeps a store's files open, and its cache's entries alive.
struct Reading {
    explicit Reading(Session& session) : call(session), visit(*session.store->read_cache) {}

    Call call;
    ReadCache::Visit visit;
};

// Goes back to its pool before the GIL is taken again, so that the next thread needn't wait for that.
struct BorrowedGatherer {
    ~BorrowedGatherer() { pool.give(std::move(gatherer)); }

    GathererPool& pool;
    std::unique_ptr<Gatherer> gatherer;
};

}  // namespace

void run_gatherers(const std::vector<Session*>& sessions, const std::vector<Source>& sources, Request& request,
                   std::atomic<double>& nanoseconds) {
    const double steps = double(request.before + request.length), each = nanoseconds * steps;
    BorrowedHelpers helpers(*sessions[0], thread_count(*sessions[0], request.count, each * double(request.count)) - 1);
    std::list<Reading> readings;
    for (Session* session : sessions) readings.emplace_back(*session);
    GathererPool& pool = *sessions[0]->gatherers;
    auto idle = pool.take(/*wait=*/false);
    // Even a small batch may have to wait for the disk.
    ReleaseIf released(!idle || request.bytes > (64 << 10) || request.count > 16);
    const BorrowedGatherer own{pool, idle ? std::move(idle) : pool.take(/*wait=*/true)};
    const long faults = request.count > 16 ? major_faults() : -1;

    // Each thread takes an end of a share, and then any end that a late one has left.
    const size_t threads = helpers.count + 1;
    Share shares[MAX_THREADS / 2];
    for (size_t end = 0; end < threads; end += 2) {
        Share& share = shares[end / 2];
        share.start = request.count * end / threads;
        share.count = request.count * std::min(end + 2, threads) / threads - share.start;
        share.at_a_time = threads > 1 ? size_t(CLAIM / each) + 1 : request.count;
    }
    std::atomic<size_t> next_end{0};
    helpers.run(*own.gatherer, [&](Gatherer& gatherer) {
        const auto start = std::chrono::steady_clock::now();
        size_t done = 0;
        for (size_t end; (end = next_end++) < threads;)
            if (Share& share = shares[end / 2]; share.taken < share.count)
                done += gatherer.gather(sources, request, share, /*backwards=*/end % 2);
        const std::chrono::duration<double, std::nano> spent = std::chrono::steady_clock::now() - start;
        if (done && &gatherer == own.gatherer.get()) nanoseconds = spent.count() / double(done) / steps;
    });
    // The kernel has taken pages back, so treat them all as cold until they are read again.
    if (faults >= 0 && major_faults() > faults + 4)
        for (Session* session : sessions) session->store->data.forget_resident_pages();
}

}  // namespace stepwell

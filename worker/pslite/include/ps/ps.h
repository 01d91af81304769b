// The interface of ps-lite, implemented by Chainring, for C++14 and later. docs/frameworks.md says
// what differs. Bad arguments throw dmlc::Error. Any other failure ends every process of the job,
// with status 1 and a line that names the cause.
#pragma once

// Programs count on getting these through this header.
#include <algorithm>
#include <atomic>
#include <cassert>
#include <cinttypes>
#include <condition_variable>
#include <cstring>
#include <functional>
#include <iostream>
#include <mutex>
#include <queue>
#include <thread>
#include <unordered_map>
#include <unordered_set>

#include <ps/base.h>
#include <ps/kv_app.h>
#include <ps/simple_app.h>

namespace ps {

inline int NumWorkers() { return Postoffice::Get()->num_workers(); }
inline int NumServers() { return Postoffice::Get()->num_servers(); }
inline bool IsWorker() { return Postoffice::Get()->is_worker() != 0; }
inline bool IsServer() { return Postoffice::Get()->is_server() != 0; }
inline bool IsScheduler() { return Postoffice::Get()->is_scheduler() != 0; }
// Among the workers or among the servers. It is known once Start has returned.
inline int MyRank() { return Postoffice::Get()->my_rank(); }

// Joins the job that the DMLC_* variables describe, and returns once all its nodes have. Each
// customer id that a process starts counts as a node, and they share the process's rank.
inline void Start(int customer_id, const char* argv0 = nullptr) {
  Postoffice::Get()->Start(customer_id, argv0, true);
}
inline void Start(const char* argv0 = nullptr) { Start(0, argv0); }
// The same, less the barrier of all nodes with which Start ends.
inline void StartAsync(int customer_id, const char* argv0 = nullptr) {
  Postoffice::Get()->Start(customer_id, argv0, false);
}
inline void StartAsync(const char* argv0 = nullptr) { StartAsync(0, argv0); }

// Leaves the job, after a barrier of all nodes if `do_barrier`. With it, every request that was
// made before any node's Finalize reaches its handler. The scheduler always leaves last.
inline void Finalize(int customer_id, bool do_barrier = true) {
  Postoffice::Get()->Finalize(customer_id, do_barrier);
}
inline void Finalize(bool do_barrier = true) { Finalize(0, do_barrier); }

// The process's last Finalize calls these, in order.
inline void RegisterExitCallback(const std::function<void()>& callback) {
  Postoffice::Get()->RegisterExitCallback(callback);
}

}  // namespace ps

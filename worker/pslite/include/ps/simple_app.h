#pragma once

#include <functional>
#include <string>

#include <ps/internal/customer.h>
#include <ps/internal/postoffice.h>

namespace ps {

// Sends a number and a string to any nodes, whose apps of the same id answer. Thread-safe. An app
// may be built before Start. Requests wait for an app that does not exist yet.
class SimpleApp {
 public:
  using Handle = std::function<void(const SimpleData& received, SimpleApp* app)>;

  // No other app of this process may have both ids.
  SimpleApp(int app_id, int customer_id) : customer_(app_id, customer_id) {}
  explicit SimpleApp(int app_id) : SimpleApp(app_id, app_id) {}
  virtual ~SimpleApp() { obj_->Stop(); }

  // Returns a timestamp. `recv_id` is a node or a group.
  virtual int Request(int head, const std::string& body, int recv_id) {
    return obj_->Request(head, body, recv_id);
  }
  // Returns once all responses to the request have been handled.
  virtual void Wait(int timestamp) { obj_->WaitRequest(timestamp); }
  // Any thread may respond, at any time.
  virtual void Response(const SimpleData& request, const std::string& body = "") {
    obj_->Respond(request, body);
  }

  // With no handle, a request gets an empty response. Set it right after building the app: the
  // first requests wait up to 2 s for that.
  virtual void set_request_handle(const Handle& handle) { obj_->HandleRequests(Bound(handle)); }
  virtual void set_response_handle(const Handle& handle) { obj_->HandleResponses(Bound(handle)); }

  virtual Customer* get_customer() { return obj_; }

 private:
  Customer::SimpleHandler Bound(const Handle& handle) {
    CHECK(handle) << "the handle is empty";
    return [this, handle](const SimpleData& received) { handle(received, this); };
  }

  Customer customer_;

 protected:
  Customer* const obj_ = &customer_;
};

}  // namespace ps

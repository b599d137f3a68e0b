#include "daemon/worker/served.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "daemon/attempt.hpp"
#include "host/stack.hpp"

namespace tracewire::worker {
namespace {

constexpr std::size_t most_unread_items = 16;
constexpr std::size_t most_unread_bytes = std::size_t{1} << 20U;

thread_local Served* current = nullptr;

// A handler's forked child that comes back from the handler must not answer in its parent's place.
void end_forked_child(int status) {
  if (!Worker::forked) return;
  std::fflush(nullptr);
  _exit(status);
}

// What the callback itself raised has frames.
bool caller_is_gone(const Buffer& encoded) {
  if (encoded.empty()) return false;
  const Value error = wire::decode_error(encoded.bytes());
  const std::string& kind = error["kind"].text();
  return error["traceback"].items().empty() &&
         (kind == "tracewire.Cancelled" || kind == "tracewire.DeadlineExceeded");
}

const tw_value no_keywords = detail::items_view(TW_MAP, nullptr, 0);

}  // namespace

// While the call's code is on this thread's stack.
class Served::Entered {
public:
  explicit Entered(Served& call)
      : call_(call), worker_(call.worker_), serving_(worker_.scheduler.on_serving_thread()) {
    if (serving_ && call.line_) {
      watched_ = worker_.output.watch(call.options_.output ? call.id_ : 0);
      running_ = worker_.slate.running.exchange(call.id_);
    }
    const auto lock = worker_.scheduler.lock();
    call.below_ = std::exchange(current, &call);
    call.thread_ = pthread_self();
    if (serving_) worker_.innermost = &call;
    // It may have been asked before it was here to be interrupted.
    if (serving_ && call.stop_ && !call.task_) worker_.interrupt_if_asked();
  }
  Entered(const Entered&) = delete;
  Entered& operator=(const Entered&) = delete;
  ~Entered() {
    end_forked_child(0);
    if (serving_ && call_.line_) {
      worker_.output.watch(watched_);
      worker_.slate.running = running_;
    }
    std::unique_lock inspection(worker_.inspection, std::defer_lock);
    if (!serving_) inspection.lock();
    const auto lock = worker_.scheduler.lock();
    current = std::exchange(call_.below_, nullptr);
    call_.thread_.reset();
    if (serving_) worker_.innermost = current;
  }

private:
  Served& call_;
  Worker& worker_;
  const bool serving_;
  std::uint32_t watched_ = 0;
  std::uint32_t running_ = 0;
};

Served::Served(Worker& worker, const host::Function& function, Line& line, wire::Id id,
               const wire::Options& options)
    : worker_(worker), function_(function), options_(options), line_(&line), id_(id) {}

Served::Served(Worker& worker, const host::Function& function, std::shared_ptr<Served> parent,
               std::vector<tw_callback> callbacks, const wire::Options& options)
    : worker_(worker),
      function_(function),
      options_(options),
      parent_(std::move(parent)),
      parent_callbacks_(std::move(callbacks)) {}

Served::~Served() {
  if (holding_ && !Worker::forked) worker_.slate.release();
}

Served* Served::on_this_thread() { return current; }

bool Served::hold() { return function_.traits.interruptible || (holding_ = worker_.slate.hold()); }

bool Served::stop_requested() const {
  return function_.traits.interruptible && (stop_ || (parent_ && parent_->stop_requested()));
}

wire::Options Served::options_for_child() const {
  const Served* root = this;
  bool interruptible = function_.traits.interruptible;
  for (; root->parent_; root = root->parent_.get())
    interruptible = interruptible && root->parent_->function_.traits.interruptible;
  wire::Options options{.depth = options_.depth + 1, .output = root->options_.output};
  if (root->line_ == &worker_.daemon_line) options.parent = root->id_;
  options.detached = !interruptible;
  return options;
}

wire::Encoding Served::encoding() const { return {worker_.limits, options_.plain}; }

void Served::start(const Buffer& arguments) {
  const wire::Decoding how{worker_.limits, [this](std::uint32_t index) { return callback(index); }};
  const auto bound = daemon::bind_arguments(*this, arguments, how, arguments_);
  if (!bound) return;

  std::unique_ptr<host::Task> task;
  {
    const Entered entered(*this);
    host::run_marked(function_, [&] { task = function_.start(shared_from_this(), *bound); });
  }
  if (!task) return;
  const auto lock = worker_.scheduler.lock();
  task_ = std::move(task);
  ++worker_.scheduler.tasks;
  schedule();
}

tw_callback Served::callback(std::uint32_t index) {
  if (!line_) return parent_callbacks_.at(index);
  if (options_.plain)
    throw wire::Failure(wire::own_error("ArgumentError", "passing a callback needs tw.hello"));
  return {&arguments_callbacks_.emplace_back(Callback{this, index}),
          [](void* self, const tw_value* args, const tw_value* kwargs, tw_reply reply) {
            const auto& callback = *static_cast<Callback*>(self);
            callback.call->call_back(callback.index, *args, *kwargs,
                                     [&](const tw_value* error, const tw_value* result) {
                                       reply.done(reply.self, error, result);
                                     });
          }};
}

void Served::call_back(std::uint32_t index, const tw_value& args, const tw_value& kwargs,
                       const host::Reply& reply) {
  const std::string name = "a callback of " + function_.traits.name;
  wire::Answer answer{};
  try {
    if (ended_ || Worker::forked)
      throw wire::Failure(wire::own_error(
          "Cancelled", ended_ ? "its call has ended" : "a forked child cannot call it"));
    std::vector<tw_value> all{detail::int_view(index)};
    all.insert(all.end(), args.as.items, args.as.items + args.size);
    Buffer body;
    try {
      body = wire::encode_arguments(detail::items_view(TW_LIST, all.data(), all.size()), kwargs,
                                    encoding());
    } catch (const wire::Failure&) {
      wire::encode_arguments(args, kwargs,
                             encoding());  // Counts the arguments as the handler does.
      throw;
    }
    const bool detached = !function_.traits.interruptible;
    answer = worker_.send_and_wait(*line_, "tw.callback", std::move(body),
                                   {.parent = id_, .detached = detached}, {});
    // A progress report with nobody left to hear it must not cut a flash write short.
    if (detached && caller_is_gone(answer.error)) answer = {0, {}, Buffer(wire::encoded_nil)};
  } catch (const wire::Failure& failure) {
    answer.error = wire::encode_error(wire::prefixed(name + ": ", failure.error()));
  }
  worker_.deliver(name, answer, reply);
}

void Served::finish(const tw_value& result) {
  end_forked_child(0);
  if (ended_) return;
  daemon::attempt(*this, [&] {
    const bool stream = function_.traits.stream;
    if (!stream) function_.signature.check_result(result);
    if (!options_.stream)
      return end({0, {}, stream ? collected() : wire::encode_result(result, encoding())});
    if (!stream) send_item(result, "result");
    end({0, {}, Buffer(wire::encoded_nil)});
  });
}

void Served::fail(const tw_value& error) {
  end_forked_child(1);
  if (!ended_) end({0, wire::encode_error(error), {}});
}

void Served::emit(const tw_value& item) {
  end_forked_child(0);
  if (ended_) return;
  const std::string what = fmt::format("item {}", ++items_);
  {
    // Set first: a failure ends the call, and the task must not be destroyed before it unwinds.
    const auto lock = worker_.scheduler.lock();
    emitting_ = true;
  }
  const bool sent = daemon::attempt(*this, [&] {
    function_.signature.check_result(item, what);
    options_.stream ? send_item(item, what) : collect_item(item, what);
  });
  const auto lock = worker_.scheduler.lock();
  emitting_ = item_due_ = false;
  must_unwind_ = !sent;
  schedule();
}

void Served::send_item(const tw_value& item, std::string_view what) {
  Buffer body;
  try {
    body = wire::encode_arguments(detail::items_view(TW_LIST, &item, 1), no_keywords, encoding());
  } catch (const wire::Failure&) {
    wire::encode_result(item, encoding(), what);  // Refuses in the words for a result.
    throw;
  }
  worker_.output.settle();
  const std::size_t bytes = body.size();
  const auto lock = worker_.scheduler.lock();
  ++unread_items_;
  unread_bytes_ += bytes;
  item_in_chunks_ = bytes > wire::chunk_bytes;
  worker_.send(*line_, "tw.item", std::move(body), {.parent = id_},
               {[weak = weak_from_this(), bytes](wire::Answer& answer) {
                 if (const auto self = weak.lock()) self->acknowledged(bytes, answer.error);
               }});
}

void Served::acknowledged(std::size_t bytes, Buffer error) {
  --unread_items_;
  unread_bytes_ -= bytes;
  if (!error.empty() && item_error_.empty()) {
    item_error_ = std::move(error);
    request_stop();
  }
  if (bytes > wire::chunk_bytes) {
    item_in_chunks_ = false;
    if (answer_waits_) send_answer();
  }
  schedule();
}

void Served::collect_item(const tw_value& item, std::string_view what) {
  collected_.append(wire::encode_result(item, encoding(), what).bytes());
  if (collected_.size() > worker_.limits.max_message_bytes)
    throw wire::Failure(wire::limit_error("the items are too many for one list, so use stream()",
                                          "max_message_bytes", worker_.limits.max_message_bytes));
}

Buffer Served::collected() {
  const wire::ByteQueue items = std::exchange(collected_, {});
  return wire::encode_list(items_, items.bytes());
}

void Served::end(wire::Answer answer) {
  if (options_.output) worker_.output.settle();
  const auto lock = worker_.scheduler.lock();
  if (ended_.exchange(true)) return;
  answer_ = std::move(answer);
  if (std::exchange(holding_, false)) worker_.slate.release();
  answer_waits_ = item_in_chunks_;
  schedule();  // First, since its job keeps a call with a task alive.
  if (line_ && !answer_waits_) send_answer();
}

void Served::send_answer() {
  answer_waits_ = false;
  wire::Answer answer = take_answer();
  if (!item_error_.empty()) answer.error = item_error_;  // It came first.
  answer.error.empty() ? line_->endpoint.answer(id_, std::move(answer.result))
                       : line_->endpoint.fail(id_, answer.error);
  worker_.scheduler.flush(*line_);
  worker_.active.erase({line_, id_});
}

void Served::request_stop() {
  if (!function_.traits.interruptible || ended_ || stop_.exchange(true)) return;
  schedule();
  worker_.interrupt_if_asked();
}

Served::Step Served::next_step() const {
  if (!task_ || stepping_ || emitting_) return Step::none;
  if (!unwinding_ && (must_unwind_ || (stop_ && !ended_))) return Step::stop;
  if (ended_) return Step::destroy;
  const bool room =
      !item_in_chunks_ && unread_items_ < most_unread_items && unread_bytes_ < most_unread_bytes;
  return function_.traits.stream && room && !item_due_ && !unwinding_ ? Step::resume : Step::none;
}

void Served::schedule() {
  const Step next = next_step();
  if (scheduled_ || next == Step::none) return;
  scheduled_ = true;
  // Coroutines go on during a nested call anyway; a generator waits unless it is part of one.
  const bool nested = options_.reentrant || function_.traits.async;
  worker_.scheduler.post({nested ? Job::When::waiting : Job::When::idle,
                          [self = shared_from_this()] { self->step(); }});
}

void Served::step() {
  auto lock = worker_.scheduler.lock();
  scheduled_ = false;
  const Step next = next_step();
  if (next == Step::none) return;
  stepping_ = true;
  item_due_ = item_due_ || next == Step::resume;
  unwinding_ = unwinding_ || next == Step::stop;
  lock.unlock();

  if (next == Step::destroy) {
    std::unique_ptr<host::Task> task;
    const std::scoped_lock inspection(worker_.inspection);
    lock.lock();
    task.swap(task_);
    --worker_.scheduler.tasks;
    lock.unlock();
    return;
  }
  run_step([&] { next == Step::resume ? task_->resume() : task_->stop(); });
}

void Served::run(const std::function<void()>& step) {
  if (Worker::forked) return step();
  auto lock = worker_.scheduler.lock();
  if (stepping_ || thread_) {
    lock.unlock();
    return step();
  }
  stepping_ = true;
  lock.unlock();
  run_step(step);
}

void Served::run_step(const std::function<void()>& step) {
  const std::shared_ptr<Served> self = shared_from_this();
  {
    const Entered entered(*this);
    host::run_marked(function_, step);
  }
  const auto lock = worker_.scheduler.lock();
  stepping_ = false;
  schedule();
}

Value::List Served::frames(bool native) {
  const std::scoped_lock inspection(worker_.inspection);
  auto lock = worker_.scheduler.lock();
  if (ended_) return {};
  host::Task* const task = task_.get();
  std::optional<pthread_t> thread = thread_;
  std::vector<std::string> below;
  for (const Served* call = below_; call; call = call->below_)
    below.push_back(call->function_.traits.name);
  const std::string host = worker_.host();
  lock.unlock();

  if (task && task->thread()) {
    thread = task->thread();
    below.clear();
  } else if (task && !thread) {
    return task->frames();
  }
  if (!thread) return {};

  // The calls under this one add their own frames as its error passes through them.
  Value::List frames = host::take_stack(*thread, native && !worker_.slate.held(), host);
  auto first = frames.begin();
  for (auto name = below.rbegin(); name != below.rend(); ++name)
    first = std::find_if(first, frames.end(),
                         [&](const Value& frame) { return frame["call"].text() != *name; });
  if (first != frames.end()) frames.erase(frames.begin(), first);
  return frames;
}

}  // namespace tracewire::worker

// Serves the embeddings of a text encoder, such as MiniLM, and swaps the model under load.
//
//     c++ -std=c++20 -O2 -I /where/onnx2so/is/include server.cpp -o server
//     ./server encoder.so 7000 &
//     onnx2so newer.onnx -o encoder.so && kill -HUP %1
//
// It listens on the loopback interface, and prints its port. A message is a count of bytes, as a
// uint32, and then the bytes. A request holds tokens as int64. The reply holds the model's version
// as an int64, and the mean of the first output over the tokens; or -1, and what went wrong.

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <unistd.h>

#include <cstdio>
#include <list>
#include <mutex>
#include <onnx2so.hpp>
#include <system_error>
#include <thread>

namespace {

constexpr uint32_t kMostTokens = 512;
constexpr std::chrono::seconds kDeadline{10};

template <class Element>
std::string bytesOf(std::span<const Element> elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size_bytes()};
}

std::string replyOf(int64_t version, const std::string& rest) {
  return bytesOf<int64_t>({&version, 1}) + rest;
}

/// One version of the model. Its library is unloaded when its last request has ended.
class Encoder {
 public:
  /// A model that cannot answer is refused here, and so never replaces one that can.
  explicit Encoder(const char* file) : model_(onnx2so::Model::open(file)) { embed({0}); }

  const onnx2so::Model& model() const { return model_; }

  /// Any number of threads may call it. A session that has failed is not used again.
  std::vector<float> embed(const std::vector<int64_t>& tokens) {
    const int64_t length = std::ssize(tokens);
    const std::vector<int64_t> ones(length, 1), zeros(length);
    std::vector<onnx2so::Input> inputs;
    for (const onnx2so_tensor_info* input : model_.inputs()) {
      const std::string_view name = input->name;
      const auto& values = name == "attention_mask"   ? ones
                           : name == "token_type_ids" ? zeros
                                                      : tokens;
      inputs.push_back({values, {1, length}});
    }

    std::list<onnx2so::Session> mine = takeSession();
    const onnx2so::Output output = mine.front().run(inputs).front();
    const std::span<const float> rows = output.as<float>();
    std::vector<float> mean(output.shape().back());
    const auto count = static_cast<float>(rows.size()) / static_cast<float>(mean.size());
    for (size_t row = 0; row < rows.size(); row += mean.size())
      for (size_t k = 0; k < mean.size(); ++k) mean[k] += rows[row + k] / count;
    const std::scoped_lock lock(mutex_);
    idle_.splice(idle_.begin(), mine);
    return mean;
  }

 private:
  std::list<onnx2so::Session> takeSession() {
    std::list<onnx2so::Session> one;
    const std::scoped_lock lock(mutex_);
    if (idle_.empty())
      idle_.emplace_back(model_, onnx2so::SessionOptions{.threads = 1}).setTimeout(kDeadline);
    one.splice(one.end(), idle_, idle_.begin());
    return one;
  }

  onnx2so::Model model_;
  std::mutex mutex_;
  std::list<onnx2so::Session> idle_;
};

/// The encoder that new requests get. Those in progress keep the one that they began with.
class Current {
 public:
  std::shared_ptr<Encoder> get() {
    const std::scoped_lock lock(mutex_);
    return encoder_;
  }

  bool load(const char* file) try {
    auto loaded = std::make_shared<Encoder>(file);
    {
      const std::scoped_lock lock(mutex_);
      encoder_.swap(loaded);
    }
    std::printf("version %ld\n", get()->model().metadata().version);
    return true;
  } catch (const onnx2so::Error& error) {
    std::printf("not loaded: %s\n", error.what());
    return false;
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<Encoder> encoder_;
};

std::string answer(Encoder& encoder, const std::vector<int64_t>& tokens) try {
  return replyOf(encoder.model().metadata().version, bytesOf<float>(encoder.embed(tokens)));
} catch (const onnx2so::Error& error) {
  return replyOf(-1, error.what());
}

void converse(int client, Current& current) {
  const auto receive = [&](void* into, size_t bytes) {
    return recv(client, into, bytes, MSG_WAITALL) == static_cast<ssize_t>(bytes);
  };
  uint32_t bytes = 0;
  while (receive(&bytes, sizeof bytes) && bytes > 0 && bytes % 8 == 0 && bytes <= 8 * kMostTokens) {
    std::vector<int64_t> tokens(bytes / 8);
    if (!receive(tokens.data(), bytes)) break;
    std::string reply = answer(*current.get(), tokens);
    bytes = static_cast<uint32_t>(reply.size());
    reply.insert(0, bytesOf<uint32_t>({&bytes, 1}));
    if (send(client, reply.data(), reply.size(), MSG_NOSIGNAL) != std::ssize(reply)) break;
  }
  close(client);
}

/// With 0 the system chooses the port.
int listenOn(uint16_t port) {
  sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  const int listener = socket(AF_INET, SOCK_STREAM, 0), yes = 1;
  if (setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes) != 0 ||
      bind(listener, generic, size) != 0 || listen(listener, SOMAXCONN) != 0 ||
      getsockname(listener, generic, &size) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot listen");
  std::printf("port %d\n", ntohs(address.sin_port));
  return listener;
}

}  // namespace

int main(int count, char** words) try {
  if (count != 3) throw std::invalid_argument("usage: server LIBRARY PORT");
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  sigset_t hangUp;
  sigemptyset(&hangUp);
  sigaddset(&hangUp, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &hangUp, nullptr);

  Current current;
  if (!current.load(words[1])) return 1;
  std::thread([&, listener = listenOn(static_cast<uint16_t>(std::stoi(words[2])))] {
    while (true) {
      if (const int client = accept(listener, nullptr, nullptr); client >= 0)
        std::thread(converse, client, std::ref(current)).detach();
    }
  }).detach();
  for (int signal = 0; sigwait(&hangUp, &signal) == 0;) current.load(words[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

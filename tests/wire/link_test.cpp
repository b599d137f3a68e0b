#include "tests/wire/support.hpp"
#include "wire/endpoint.hpp"

using namespace tracewire;
using namespace tracewire::test;
using Catch::Contains;

namespace {

// Moves at most `most` bytes, and gives the events that they complete.
std::vector<wire::Event> carry(wire::Endpoint& from, wire::Endpoint& to, std::size_t most) {
  std::vector<wire::Event> events;
  while (most > 0) {
    const auto [first, second] = from.pending();
    const std::string_view bytes = first.empty() ? second : first;
    if (bytes.empty()) break;
    const auto space = to.space();
    const std::size_t count = bytes.copy(space.data(), std::min(space.size(), most));
    from.written(count);
    to.commit(count);
    most -= count;
    while (auto event = to.next()) events.push_back(std::move(*event));
  }
  return events;
}

wire::Buffer arguments_of(std::size_t bytes) {
  return wire::encode(Value::List{Value::List{Bytes(bytes, std::byte{7})}, Value::Map()});
}

constexpr std::size_t all = 1 << 30;

}  // namespace

TEST_CASE("a message is found wherever the stream is cut", "[wire]") {
  std::mt19937_64 random(3);
  for (int round = 0; round < 20; ++round) {
    const std::string bytes(wire::encode(Value::List{0, 1, "f", random_value(random, 2)}).bytes());
    for (std::size_t cut = 0; cut < bytes.size(); ++cut) {
      wire::Decoder decoder;
      decoder.feed(bytes.substr(0, cut));
      REQUIRE_FALSE(decoder.next());
      decoder.feed(bytes.substr(cut) + bytes);
      REQUIRE(decoder.next() == bytes);
      REQUIRE(decoder.next() == bytes);
      REQUIRE_FALSE(decoder.next());
    }
  }
}

TEST_CASE("a limit is met at the header, exactly, and for good", "[wire]") {
  const auto [fits, breaks, words] = GENERATE(table<std::string, std::string, std::string>({
      {"91c461", "91c462", "at least 101 bytes; the limit is 100 (max_message_bytes)"},
      {"919191", "91919190", "the limit is 3 (max_nesting)"},
      {"9199", "919a", "at least 176 bytes; the limit is 160 (max_decoded_bytes)"},
  }));
  const wire::Limits limits{.max_message_bytes = 100, .max_nesting = 3, .max_decoded_bytes = 160};
  wire::Decoder content(limits);
  content.feed(from_hex(fits));
  CHECK_FALSE(content.next());

  wire::Decoder decoder(limits);
  decoder.feed(from_hex(breaks));
  CHECK_THAT(refusal([&] { decoder.next(); }), Contains(words));
  decoder.feed(from_hex("90"));
  CHECK_THAT(refusal([&] { decoder.next(); }), Contains(words));
}

TEST_CASE("a request keeps its options, and unknown ones are ignored", "[wire]") {
  const std::string kwargs = from_hex("81a16b01");
  wire::ByteQueue out;
  write(out, wire::Request{
                 7, "f", wire::empty_list, kwargs, {.timeout = 1.5, .depth = 2, .output = true}});
  const auto request = std::get<wire::Request>(wire::parse_message(out.bytes()));
  CHECK(request.kwargs == kwargs);
  CHECK(request.options.timeout == 1.5);
  CHECK(request.options.depth == 2);
  CHECK((request.options.output && !request.options.stream));

  const wire::Buffer future = wire::encode(Value::List{
      0, 1, "f", Value::List(), Value::Map{{5, 5}, {"new", Value::List{1}}, {"timeout", 3}}});
  CHECK(std::get<wire::Request>(wire::parse_message(future.bytes())).options.timeout == 3);
}

TEST_CASE("small calls overtake a large one, which arrives whole", "[wire]") {
  const std::size_t step = GENERATE(1000, 70'000, 300'000);
  wire::Endpoint client;
  wire::Endpoint server;
  const wire::Buffer body = arguments_of(2'000'000);
  const wire::Id large = client.request("large", body);
  CHECK(carry(client, server, all).empty());
  CHECK(client.withholds(large));  // No credit yet.
  carry(server, client, all);
  CHECK(carry(client, server, step).empty());
  client.request("small", arguments_of(1));

  std::vector<wire::Incoming> arrived;
  while (client.sending())
    for (auto& event : carry(client, server, step))
      arrived.push_back(std::get<wire::Incoming>(std::move(event)));
  REQUIRE(arrived.size() == 2);
  CHECK(arrived[0].name == "small");
  CHECK((arrived[1].arguments.bytes() == body.bytes()));

  server.answer(large, body);
  carry(server, client, all);
  carry(client, server, all);
  const auto events = carry(server, client, all);
  REQUIRE(events.size() == 1);
  CHECK((std::get<wire::Answer>(events[0]).result.bytes() == body.bytes()));
}

TEST_CASE("large arguments go from where they lie, but not after a cancel", "[wire]") {
  std::mt19937_64 random(5);
  std::string large(3 * wire::chunk_bytes + 5, '\0');
  for (char& byte : large) byte = static_cast<char>(random());
  const tw_value items[] = {detail::text_view(large, TW_BYTES), detail::int_view(7),
                            detail::text_view(std::string_view(large).substr(9), TW_BYTES)};
  const tw_value args = detail::items_view(TW_LIST, items, std::size(items));
  const tw_value kwargs = detail::items_view(TW_MAP, nullptr, 0);

  wire::Endpoint client;
  wire::Endpoint server;
  const auto begin = [&] {
    wire::Gaps gaps;
    const wire::Buffer body = wire::encode_arguments(args, kwargs, {.gaps = &gaps});
    REQUIRE(gaps.size() == 2);
    const wire::Id id = client.request("f", body, {}, gaps);
    carry(client, server, all);
    carry(server, client, all);
    return id;
  };
  begin();
  const auto events = carry(client, server, all);
  REQUIRE(events.size() == 1);
  CHECK((std::get<wire::Incoming>(events[0]).arguments.bytes() ==
         wire::encode_arguments(args, kwargs).bytes()));

  const wire::Id id = begin();
  carry(client, server, 1000);
  const std::string rest(client.pending()[1]);
  CHECK((client.pending()[1].data() + rest.size() == large.data() + wire::chunk_bytes));
  client.cancel(id);
  std::fill(large.begin(), large.end(), 'x');
  CHECK((client.pending()[1] == rest));
  CHECK(carry(client, server, all).empty());
  CHECK_FALSE(client.sending());
}

TEST_CASE("a transfer that is cancelled or too large gets one error", "[wire]") {
  wire::Endpoint client;
  wire::Endpoint server({.max_body_bytes = 1'000'000});
  const auto error = [&] {
    CHECK(carry(client, server, all).empty());
    const auto events = carry(server, client, all);
    REQUIRE(events.size() == 1);
    CHECK_FALSE(client.sending());
    return wire::decode_error(std::get<wire::Answer>(events[0]).error.bytes())["message"].text();
  };
  client.request("f", arguments_of(2'000'000));
  CHECK_THAT(error(), Contains("the limit is 1000000 (max_body_bytes)"));

  const wire::Id id = client.request("f", arguments_of(900'000));
  carry(client, server, all);
  carry(server, client, all);
  carry(client, server, 1000);
  client.cancel(id);
  CHECK(error() == "the caller gave up during the transfer");
}

// Values: every type travels unchanged, and what does not fit is refused in words.
#include <dlpack/dlpack.h>

#include <numeric>
#include <random>

#include "echoed.hpp"
#include "host/signature.hpp"
#include "support.hpp"

using namespace tracewire;
using Catch::Contains;
using echoed::Mode;
using echoed::Reading;
using support::thrown_by;

namespace {

// Fills a value of any echoed type, favouring the edges of its range.
class Random {
public:
  template <class T>
  T make() {
    T value{};
    fill(value);
    return value;
  }

private:
  std::size_t below(std::size_t end) { return engine_() % end; }
  template <class T>
  T one_of(std::initializer_list<T> options) {
    return options.begin()[below(options.size())];
  }

  void fill(std::monostate&) {}
  void fill(bool& flag) { flag = below(2) == 1; }
  template <std::integral T>
  void fill(T& number) {
    using Range = std::numeric_limits<T>;
    const std::uint64_t bits = engine_();
    number = one_of<T>({Range::min(), Range::max(), T(bits), T(bits >> below(64))});
  }
  template <std::floating_point T>
  void fill(T& number) {
    using Range = std::numeric_limits<T>;
    number = one_of<T>({Range::lowest(), Range::denorm_min(), Range::infinity(), 3,
                        std::normal_distribution<T>(0, 1000)(engine_)});
  }
  void fill(std::complex<double>& number) { number = {make<double>(), make<double>()}; }
  void fill(Scalar& scalar) {
    scalar =
        one_of<Scalar>({make<bool>(), make<std::int64_t>(), make<std::uint64_t>(), make<double>()});
  }
  void fill(std::byte& byte) { byte = std::byte{make<std::uint8_t>()}; }
  void fill(std::string& text) {
    for (std::size_t left = below(40); left > 0; --left)
      text +=
          one_of<std::string>({"a", "é", "電", "🔌", "\n", std::string(1, '\0'), "\xed\xa0\x80"});
  }
  void fill(Device& device) { device = Device(one_of({"cpu", "cuda:1", "vulkan:12"})); }
  void fill(Mode& mode) { mode = one_of({Mode::idle, Mode::sampling, Mode::fault}); }
  void fill(Reading& reading) {
    reading = {make<int>(), make<double>(), make<std::optional<std::string>>()};
  }
  template <class T>
  void fill(std::optional<T>& held) {
    if (make<bool>()) held = make<T>();
  }
  template <class... T>
  void fill(std::variant<T...>& held) {
    held = one_of<std::variant<T...>>({make<T>()...});
  }
  template <class T>
  void fill(std::vector<T>& list) {
    for (std::size_t left = below(5); left > 0; --left) list.push_back(make<T>());
  }
  template <class Tuple>
  // NOLINTNEXTLINE(modernize-type-traits): tuple_size_v would be a hard error.
  requires requires { std::tuple_size<Tuple>::value; }
  void fill(Tuple& tuple) {
    std::apply([this](auto&... items) { (this->fill(items), ...); }, tuple);
  }
  template <class Map, class Mapped = typename Map::mapped_type>
  void fill(Map& map) {
    for (std::size_t left = below(5); left > 0; --left)
      map[make<typename Map::key_type>()] = make<Mapped>();
  }
  void fill(Tensor<float, 2>& matrix) {
    matrix = Tensor<float, 2>({below(4), below(4)});
    for (float& element : matrix) fill(element);
  }
  void fill(AnyTensor& tensor) {
    Shape shape;
    for (std::size_t left = below(5); left > 0; --left) shape.push_back(one_of({0, 1, 2, 3, 7}));
    tensor = AnyTensor(
        one_of({DType::of<bool>(), DType::of<std::int8_t>(), DType::of<std::uint16_t>(),
                DType::of<std::int32_t>(), DType::of<std::uint64_t>(), DType::of<float16>(),
                DType::of<bfloat16>(), DType::of<float>(), DType::of<double>(),
                DType::of<std::complex<float>>(), DType::of<std::complex<double>>()}),
        shape);
    std::generate_n(static_cast<std::uint8_t*>(tensor.data()), tensor.size_bytes(),
                    [&] { return below(tensor.holds<bool>() ? 2 : 256); });
  }
  void fill(Value& value) {
    const std::size_t choice = below(10);
    if (choice == 0) value = make<Value::List>();
    if (choice == 1) value = Value::tuple(make<Value::List>());
    if (choice == 2) value.set(make<std::string>(), make<Value>());
    if (choice == 3) value = make<std::string>();
    if (choice == 4) value = make<Bytes>();
    if (choice == 5) value = make_value(make<AnyTensor>());
    if (choice == 6) value = make_value(make<std::complex<double>>());
    if (choice == 7 || choice == 8) value = make_value(make<Scalar>());
  }

  std::mt19937_64 engine_{7411};
};

struct Tree {
  int number = 0;
  std::vector<Tree> branches;
};
TRACEWIRE_RECORD(Tree, number, branches);

template <class R, class T>
std::string refusal_of(const T& value) {
  const auto call = [&] { support::connect().call<R>("sdk_python.echo_any", value); };
  return thrown_by<ReturnError>(call).message();
}

}  // namespace

TEST_CASE("every type comes back unchanged from a Python and from a native handler") {
  const Board board = support::connect();
  Random random;
  echoed::each_type([&]<class T>(const std::string& name, const T&) {
    for (int round = 0; round < 40; ++round) {
      const std::string function = (round % 2 ? "sdk_python.echo_" : "sdk_native.echo_") + name;
      CAPTURE(function, round);
      const T sent = random.make<T>();
      REQUIRE((board.call<T>(function, sent) == sent));
    }
  });
}

TEST_CASE("the headers and the checker agree on what fits each type") {
  Random random;
  Value::List values{"idle", -7, 1 << 24, (1 << 24) + 1, 1e39, "CPU", Value::List{1, "a"}};
  echoed::each_type([&]<class T>(const std::string&, const T&) {
    for (int round = 0; round < 8; ++round) values.push_back(make_value(random.make<T>()));
  });
  echoed::each_type([&]<class T>(const std::string& name, const T&) {
    const host::Type checker(detail::Convert<T>::type());
    for (const Value& value : values) {
      detail::Arena arena;
      const tw_value view = detail::to_view(value, arena);
      for (const bool exactly : {false, true})
        if (detail::Convert<T>::fits(view, exactly) != checker.fits(view, exactly))
          FAIL(name << " and " << wire::describe(view) << (exactly ? ", exactly" : ""));
    }
  });
  CHECK(values.size() > 200);
}

TEST_CASE("a result that is no R is a ReturnError that says where and why") {
  const std::string lead = "sdk_python.echo_any: result";
  CHECK(refusal_of<double>("x") == lead + R"(: expected float, got str "x")");
  CHECK(refusal_of<std::int64_t>(true) == lead + ": expected int, got bool True");
  CHECK(refusal_of<std::uint8_t>(256) == lead + ": expected int from 0 to 255, got int 256");
  CHECK(refusal_of<std::vector<double>>(Value::List{1, 2.5, nullptr}) ==
        lead + "[2]: expected float, got None");
  CHECK_THAT(refusal_of<Tensor<float>>(Tensor<double>({2})),
             Contains("expected tensor float32, got tensor float64[2]"));
  CHECK_THAT(refusal_of<Reading>(Value::Map{{"channel", 1}}), Contains("volts"));
  CHECK(support::connect().call<double>("sdk_python.echo_any", 3) == 3.0);
}

TEST_CASE("an argument that cannot be sent fails its call alone, and names its place") {
  const Board board = support::connect();
  const std::map<std::string, std::vector<std::string>> rows{{"rows", {"fine", "\xff"}}};
  CHECK_THAT(thrown_by<ArgumentError>([&] { board.call("sdk_python.apply", 1, rows); }).message(),
             Contains(R"(sdk_python.apply: argument 2["rows"][1]: cannot send a string whose)"));
  Value deep;
  for (int level = 0; level < 300; ++level) deep = Value::List{deep};
  const auto error = thrown_by<LimitExceeded>([&] { board.call("sdk_python.echo_any", deep); });
  CHECK(error.attributes()["setting"].text() == "max_nesting");
  CHECK_THAT(thrown_by<NoSuchFunction>([&] { board.call(std::string(2000, 'x')); }).message(),
             Contains("at most 1024 bytes"));
  CHECK(board.call<std::string>("tw.ping") == "pong");
}

TEST_CASE("a variant takes the option that fits exactly before one that merely fits") {
  using Number = std::variant<double, int>;
  CHECK(value_cast<Number>(3).index() == 1);
  CHECK(value_cast<Number>(std::int64_t{1} << 40).index() == 0);
  using Word = std::variant<Device, Mode, std::string>;
  CHECK(value_cast<Word>("idle").index() == 2);
  CHECK(std::get<Mode>(value_cast<std::variant<int, Mode>>("fault")) == Mode::fault);
}

TEST_CASE("a record may hold its own type, and is checked all the way down") {
  const Value tree = make_value(Tree{1, {{2, {{3, {}}}}}});
  CHECK(value_cast<Tree>(tree).branches.at(0).branches.at(0).number == 3);
  const Value bad = Value::Map{{"number", 1}, {"branches", Value::List{"leaf"}}};
  CHECK_THAT(thrown_by<ArgumentError>([&] { value_cast<Tree>(bad); }).message(), Contains("Tree"));
  detail::Arena arena;
  const auto read = [&] { detail::Convert<Tree>::read(detail::to_view(bad, arena)); };
  CHECK(thrown_by<ArgumentError>(read).message() == "a value inside a Tree is no Tree");
}

TEST_CASE("literals and views travel as strings") {
  using Lengths = std::pair<int, int>;
  const Board board = support::connect();
  CHECK(board.call<Lengths>("sdk_native.lengths", "abc", std::string_view("de")) == Lengths(3, 2));
  const auto with_nul = [&] { board.call("sdk_native.lengths", std::string("a\0b", 3), ""); };
  CHECK_THAT(thrown_by<ArgumentError>(with_nul).message(), Contains("NUL"));
}

TEST_CASE("a tensor larger than a chunk arrives whole and aligned") {
  std::vector<std::int32_t> elements(std::size_t{1} << 20U);
  std::iota(elements.begin(), elements.end(), -5);
  const TensorView<const std::int32_t> sent(elements.data(), {1024, 1024});
  for (const char* function : {"sdk_python.echo_tensor", "sdk_native.echo_tensor"}) {
    const auto got = support::connect().call<Tensor<std::int32_t, 2>>(function, sent);
    CHECK((got == sent));
    CHECK(got(1, 2) == 1021);
    CHECK(reinterpret_cast<std::uintptr_t>(got.data()) % 64 == 0);
  }
}

TEST_CASE("a tensor keeps received elements without copying them") {
  Tensor<float> kept;
  const float* elements = nullptr;
  {
    const Tensor<float> first({2}, {1, 2});
    elements = first.data();
    kept = value_cast<Tensor<float>>(make_value(first));
  }
  CHECK(kept.data() == elements);
  CHECK(kept[1] == 2);
  CHECK(kept.copy().data() != elements);
}

TEST_CASE("a tensor refuses a wrong shape, index or dtype in words") {
  const Tensor<float> matrix({2, 3});
  CHECK_THROWS_WITH(matrix(1, 3), "index 3 is outside a tensor's dimension of 3");
  CHECK_THROWS_WITH(matrix(1), "1 indices for a tensor of rank 2");
  CHECK_THROWS_WITH(AnyTensor(matrix).as<int>(), "expected a tensor of int32, got one of float32");
  CHECK_THROWS_WITH((Tensor<float, 1>({2, 3})), "expected a tensor of rank 1, got one of rank 2");
  CHECK_THROWS_WITH(Tensor<float>({2}, {1}), "the tensor's shape needs 2 elements, not 1");
  CHECK_THROWS_WITH(Tensor<float>({-1}), "a tensor cannot have the extent -1");
  CHECK_THROWS_WITH(Tensor<float>({1LL << 32, 1LL << 32}), "the size of a tensor overflows");
}

TEST_CASE("a tensor gives a DLTensor, and a contiguous DLTensor travels") {
  const Tensor<std::int16_t> tensor({2, 3}, {1, 2, 3, 4, 5, 6});
  auto dl = tensor.dltensor<DLTensor>();
  CHECK(dl.data == tensor.data());
  CHECK(dl.device.device_type == kDLCPU);
  CHECK((dl.dtype.code == kDLInt && dl.dtype.bits == 16 && dl.dtype.lanes == 1));
  CHECK((dl.ndim == 2 && dl.shape[1] == 3));
  CHECK((support::connect().call<AnyTensor>("sdk_native.echo_tensor", dl) == tensor));
  std::int64_t transposed[] = {1, 2};
  dl.strides = transposed;
  CHECK_THROWS_WITH(make_value(dl), Contains("row-major"));
}

TEMPLATE_TEST_CASE("every 16-bit float survives a float, and ties round to even", "", float16,
                   bfloat16) {
  for (std::uint16_t bits = 0; std::isfinite(std::bit_cast<TestType>(bits)); ++bits) {
    const float low = std::bit_cast<TestType>(bits);
    const float high = std::bit_cast<TestType>(static_cast<std::uint16_t>(bits + 1));
    const bool tie_is_even = std::isinf(high) || TestType(low + (high - low) / 2).bits % 2 == 0;
    if (TestType(low).bits != bits || TestType(-low).bits != (bits | 0x8000U) || !tie_is_even)
      FAIL("bits " << bits);
  }
  CHECK(TestType(1.5F).bits == (std::is_same_v<TestType, float16> ? 0x3e00 : 0x3fc0));
  CHECK(std::isinf(TestType(std::numeric_limits<float>::max())));
  CHECK(std::isnan(TestType(NAN)));
}

TEST_CASE("a device is checked when it is made") {
  CHECK(Device("cuda:1").type() == "cuda");
  CHECK(Device("cuda:1").index() == 1);
  CHECK_FALSE(Device().index());
  CHECK_THROWS_WITH(Device("cuda:"), R"(expected a device such as "cpu" or "cuda:1", got "cuda:")");
}

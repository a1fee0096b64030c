// The numbers of the fields are those of onnx.proto.
#include <set>

#include "base/limits.h"
#include "frontends/onnx/model.h"
#include "frontends/onnx/protobuf.h"
#include "frontends/onnx/tensor_reader.h"

namespace tilestitch::onnx {
namespace {

std::string plain_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

void read_opset(std::string_view message, Opsets& opsets) {
  std::string domain;
  std::int64_t version = 0;
  for (Fields field(message); field.next();) {
    field.text(1, domain);
    version = field.integer(2).value_or(version);
  }
  opsets[plain_domain(domain)] = version;
}

std::vector<Dimension> read_shape(std::string_view message) {
  std::vector<Dimension> shape;
  for (Fields field(message); field.next();) {
    const auto entry = field.bytes(1);
    if (!entry) continue;
    Dimension& dimension = shape.emplace_back();
    for (Fields part(*entry); part.next();) {
      // Some exporters write -1 for a size that varies.
      if (const auto size = part.integer(1); size >= 0) dimension.size = size;
      part.text(2, dimension.name);
    }
    limits::kRank.expect(std::ssize(shape));
  }
  return shape;
}

/// An optional tensor counts as one that is there.
void read_type(std::string_view message, PortDef& port, bool may_be_optional = true) {
  for (Fields field(message); field.next();) {
    for (Fields part(field.bytes(1).value_or("")); part.next();) {
      if (const auto type = part.integer(1)) port.type = &element_type(*type);
      if (const auto shape = part.bytes(2)) port.shape = read_shape(*shape);
    }
    for (Fields part(field.bytes(9).value_or("")); may_be_optional && part.next();) {
      if (const auto inner = part.bytes(1)) read_type(*inner, port, false);
    }
  }
}

PortDef read_port(std::string_view message) {
  PortDef port;
  for (Fields field(message); field.next();) {
    field.text(1, port.name);
    if (const auto type = field.bytes(2)) read_type(*type, port);
  }
  return port;
}

class ModelReader {
 public:
  ModelReader(const std::filesystem::path& path, const Bytes& file) : tensors_(path, file) {}

  Model model(std::string_view message) {
    Model model;
    bool has_graph = false;
    for (Fields field(message); field.next();) {
      if (const auto it = field.bytes(7)) model.graph = graph(*it, 0), has_graph = true;
      if (const auto it = field.bytes(8)) read_opset(*it, model.opsets);
      if (const auto it = field.bytes(25)) model.functions.insert(function(*it));
    }
    if (!has_graph || model.opsets.empty())
      fail("it is damaged or cut short: it has no {}", has_graph ? "opset" : "graph");
    model.external_files = tensors_.external_files();
    return model;
  }

 private:
  GraphDef graph(std::string_view message, int nesting) {
    limits::kNesting.expect(nesting);
    GraphDef graph;
    for (Fields field(message); field.next(); limits::kNodes.expect(++parts_)) {
      if (const auto it = field.bytes(1)) graph.nodes.push_back(node(*it, nesting));
      if (const auto it = field.bytes(5)) graph.initializers.push_back(tensors_.read(*it));
      if (const auto it = field.bytes(11)) graph.inputs.push_back(read_port(*it));
      if (const auto it = field.bytes(12)) graph.outputs.push_back(read_port(*it));
      if (field.bytes(15)) fail("sparse initializers are not supported");
    }
    std::set<std::string_view> initialized;
    for (const StoredTensor& it : graph.initializers) initialized.insert(it.name);
    std::erase_if(graph.inputs, [&](const PortDef& it) { return initialized.contains(it.name); });
    sort_nodes(graph);
    return graph;
  }

  std::pair<std::string, FunctionDef> function(std::string_view message) {
    NodeDef caller;
    FunctionDef function;
    GraphDef& body = function.body;
    for (Fields field(message); field.next(); limits::kNodes.expect(++parts_)) {
      field.text(1, caller.type);
      if (const auto it = field.bytes(4)) body.inputs.push_back({std::string(*it), {}, {}});
      if (const auto it = field.bytes(5)) body.outputs.push_back({std::string(*it), {}, {}});
      if (const auto it = field.bytes(7)) body.nodes.push_back(node(*it, 0));
      if (const auto it = field.bytes(9)) read_opset(*it, function.opsets);
      field.text(10, caller.domain);
      if (const auto it = field.bytes(11)) function.defaults.insert(attribute(*it, 0));
      field.text(13, caller.overload);
    }
    sort_nodes(body);
    caller.domain = plain_domain(caller.domain);
    return {caller.op(), std::move(function)};
  }

  NodeDef node(std::string_view message, int nesting) {
    NodeDef node;
    for (Fields field(message); field.next();) {
      field.texts(1, node.inputs);
      field.texts(2, node.outputs);
      field.text(3, node.name);
      field.text(4, node.type);
      if (const auto it = field.bytes(5)) node.attributes.insert(attribute(*it, nesting));
      field.text(7, node.domain);
      field.text(8, node.overload);
      limits::kListed.expect(std::ssize(node.inputs) + std::ssize(node.outputs));
    }
    node.domain = plain_domain(node.domain);
    return node;
  }

  std::pair<std::string, Attribute> attribute(std::string_view message, int nesting) {
    enum Kind : std::uint8_t { kFloat = 1, kInteger, kText };
    std::string name;
    Attribute it;
    std::int64_t kind = 0;
    for (Fields field(message); field.next();) {
      field.text(1, name);
      for (const int number : {2, 7}) field.floats(number, it.reals);
      for (const int number : {3, 8}) field.integers(number, it.integers);
      for (const int number : {4, 9}) field.texts(number, it.texts);
      if (const auto tensor = field.bytes(5))
        it.tensor = std::make_shared<const StoredTensor>(tensors_.read(*tensor));
      if (const auto body = field.bytes(6))
        it.graph = std::make_shared<const GraphDef>(graph(*body, nesting + 1));
      kind = field.integer(20).value_or(kind);
      field.text(21, it.reference);
    }
    // Protobuf 3 leaves a zero out.
    if (kind == kFloat) it.reals.resize(1);
    if (kind == kInteger) it.integers.resize(1);
    if (kind == kText) it.texts.resize(1);
    return {std::move(name), std::move(it)};
  }

  TensorReader tensors_;
  std::int64_t parts_ = 0;
};

}  // namespace

Model read_model(const std::filesystem::path& path, const Bytes& file) {
  limits::kOnnxBytes.expect(std::ssize(file.view));
  try {
    return ModelReader(path, file).model(file.view);
  } catch (const protozero::end_of_buffer_exception&) {
    fail("it is cut short or damaged: a part of it runs past its end");
  } catch (const protozero::exception& error) {
    fail("it is damaged: reading its protobuf gave '{}'", error.what());
  }
}

}  // namespace tilestitch::onnx

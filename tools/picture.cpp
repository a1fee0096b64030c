#include "tools/picture.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "base/atomic_file.h"
#include "base/check.h"
#include "serving/ports.h"
#include "serving/signature.h"

namespace tilestitch::tools {
namespace {

/// Names are users' text, in which Graphviz must find no escapes and no entities.
std::string label_of(const std::vector<std::string>& lines) {
  constexpr std::size_t kLongest = 200;
  std::string label;
  for (const std::string& line : lines) {
    if (line.empty()) continue;
    if (!label.empty()) label += "\\n";
    for (const char c : visible(line, kLongest)) {
      if (c == '"' || c == '\\') label += '\\';
      label += c == '&' ? "&amp;" : std::string(1, c);
    }
  }
  return "label=\"" + label + '"';
}

class Drawing {
 public:
  Drawing(const ir::Graph& graph, const SourceModule& module) : module_(module) {
    const Plan& plan = module.parts[0].plan;
    Producers producers;
    for (std::size_t i = 0; i < graph.inputs().size(); ++i) {
      const ir::Value input = graph.inputs()[i];
      if (!input.node->has("weight"))
        producers[plan.inputs[i]] = add_node("shape=oval", {name_of(input)});
    }
    add_steps(0, producers);
    for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
      connect(plan, {plan.outputs[i]}, add_node("shape=oval", {output_name(graph, i)}), producers);
    }
  }

  std::string text() const {
    return "digraph plan {\nnode [shape=box fontname=sans fontsize=10]\n"
           "edge [fontname=sans fontsize=9 color=gray40]\nfontname=sans\n" +
           nodes_ + edges_ + "}\n";
  }

 private:
  /// By buffer, the node that wrote it last.
  using Producers = std::map<int, int>;

  int add_node(std::string_view look, const std::vector<std::string>& lines) {
    nodes_ += fmt::format("n{} [{} {}]\n", count_, look, label_of(lines));
    return count_++;
  }

  void open_frame(const std::string& title) {
    nodes_ += fmt::format("subgraph cluster{} {{\n{}\n", count_++, label_of({title}));
  }

  /// The first node to touch a buffer is the one that makes it.
  void connect(const Plan& plan, const std::vector<int>& buffers, int node, Producers& producers) {
    for (const int id : buffers) {
      const Plan::Buffer& buffer = plan.buffers[id];
      const bool is_given = buffer.storage == Plan::Buffer::Storage::input ||
                            buffer.storage == Plan::Buffer::Storage::constant;
      if (!producers.contains(id) && !is_given) producers[id] = node;
      if (!producers.contains(id) || producers[id] == node) continue;
      edges_ +=
          fmt::format("n{} -> n{} [{}]\n", producers[id], node,
                      label_of({to_string(ir::Type{buffer.dtype, buffer.shape, buffer.opaque})}));
    }
  }

  void add_steps(int position, Producers& producers) {
    const SourceModule::Part& part = module_.parts[position];
    for (const Plan::Step& step : part.plan.steps) {
      if (const auto* action = std::get_if<Plan::Action>(&step)) {
        add_action(part, *action, producers);
        continue;
      }
      const auto& [label, launches] = std::get<Plan::Subgraph>(step);
      open_frame(label);
      for (const Plan::Launch& launch : launches) {
        const int id = part.first_kernel + launch.kernel;
        const Report::Kernel& it = module_.kernels[id].described;
        const int node = add_node("style=filled fillcolor=lightblue",
                                  {fmt::format("kernel {}: {}", id, it.summary), it.config});
        connect(part.plan, launch.buffers, node, producers);
      }
      nodes_ += "}\n";
    }
  }

  void add_action(const SourceModule::Part& part, const Plan::Action& action,
                  Producers& producers) {
    const int node =
        add_node("style=filled fillcolor=orange", {to_string(action.kind), action.text});
    connect(part.plan, action.operands, node, producers);
    connect(part.plan, action.results, node, producers);
    for (const int body : action.bodies) {
      Producers inner;
      for (const int input : module_.parts[part.bodies[body]].plan.inputs) inner[input] = node;
      open_frame(fmt::format("body {}", body - action.bodies.front()));
      add_steps(part.bodies[body], inner);
      nodes_ += "}\n";
    }
  }

  const SourceModule& module_;
  std::string nodes_;
  std::string edges_;
  int count_ = 0;
};

/// Graphviz does not notice a full disk, so it draws into memory.
Bytes render(const std::string& text, const std::string& format) {
  const Descriptor input(memfd_create("plan", MFD_CLOEXEC));
  const Descriptor output(memfd_create("picture", MFD_CLOEXEC));
  if (pwrite(input.number(), text.data(), text.size(), 0) != std::ssize(text))
    fail<Error>("cannot pass the picture to Graphviz: {}", last_error());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.number(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.number(), STDOUT_FILENO);
  std::array<std::string, 2> words{"dot", "-T" + format};
  const std::array<char*, 3> arguments{words[0].data(), words[1].data()};
  pid_t child = 0;
  const int error = posix_spawnp(&child, "dot", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("a .{} picture needs Graphviz's 'dot'; a .dot file needs nothing", format);
  int status = 0;
  waitpid(child, &status, 0);
  auto picture = load_open_file(output, lseek(output.number(), 0, SEEK_END));
  if (status != 0 || !picture) fail("Graphviz could not draw the .{} picture", format);
  return *std::move(picture);
}

}  // namespace

void draw(const ir::Graph& graph, const SourceModule& module, const std::string& path) {
  const std::string ending = std::filesystem::path(path).extension();
  const std::string text = Drawing(graph, module).text();
  if (ending == ".svg" || ending == ".png" || ending == ".pdf")
    return save_file(path, render(text, ending.substr(1)).view);
  if (ending != ".dot" && !is_stream(path))
    fail("--picture {}: it must end in .dot, .svg, .png or .pdf", path);
  save_file(path, text);
}

}  // namespace tilestitch::tools

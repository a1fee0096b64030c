#pragma once

#include <string>
#include <string_view>
#include <vector>

// Where NVIDIA's libraries are: in the packages that pip installs, or in a toolkit.
namespace tilestitch::cuda {

/// Adds a folder of Python's packages. Those of an environment that holds this code are known.
void look_among_packages_in(const std::string& folder);

/// Where to look for a file such as "libnccl.so.2". Packages come first, as a PyTorch that is
/// imported later will get the library that we have loaded.
std::vector<std::string> places_of(std::string_view file);

/// The same for a library such as "libnvrtc.so", in the versions that the driver can work with.
std::vector<std::string> toolkit_files(std::string_view library);

}  // namespace tilestitch::cuda

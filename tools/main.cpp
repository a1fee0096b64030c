#include "tools/commands.h"

int main(int argc, char** argv) { return tilestitch::tools::execute(argc, argv); }

-- run_program.c in LuaJIT, through its foreign function interface.
--
--   luajit run_program.lua examples/softmax.tsg 1 2 3 4 0 0 0 0
local ffi = require("ffi")

-- What this uses of dlpack/dlpack.h and tilestitch/c_api.h. LuaJIT has no preprocessor.
ffi.cdef([[
enum { kDLCPU = 1, kDLFloat = 2 };
typedef struct { int32_t device_type, device_id; } DLDevice;
typedef struct { uint8_t code, bits; uint16_t lanes; } DLDataType;
typedef struct {
  void* data; DLDevice device; int32_t ndim; DLDataType dtype;
  int64_t *shape, *strides; uint64_t byte_offset;
} DLTensor;
typedef struct DLManagedTensor {
  DLTensor dl_tensor; void* manager_ctx; void (*deleter)(struct DLManagedTensor*);
} DLManagedTensor;

typedef struct TilestitchProgram TilestitchProgram;
typedef struct TilestitchState TilestitchState;
typedef struct { const char *name, *value; } TilestitchOption;
typedef struct {
  const char* name; DLDataType dtype; int32_t ndim;
  const int64_t* shape; const char* const* shape_text; int32_t is_written;
} TilestitchPort;

const char* tilestitch_last_error(void);
int tilestitch_load(const char*, const TilestitchOption*, size_t, TilestitchProgram**);
int tilestitch_inputs(const TilestitchProgram*, const TilestitchPort**, size_t*);
int tilestitch_outputs(const TilestitchProgram*, const TilestitchPort**, size_t*);
int tilestitch_run(const TilestitchProgram*, TilestitchState*, const DLTensor*, size_t,
                   DLManagedTensor**, size_t);
void tilestitch_free_program(TilestitchProgram*);
]])
local C = ffi.load("libtilestitch.so.1")

local function check(status)
  if status ~= 0 then error(ffi.string(C.tilestitch_last_error()), 0) end
end

local function only_port(list, program)
  local ports, count = ffi.new("const TilestitchPort*[1]"), ffi.new("size_t[1]")
  check(list(program, ports, count))
  assert(count[0] == 1, "the program must have one input and one result")
  local port, sizes = ports[0][0], {}
  for i = 1, port.ndim do sizes[i] = ffi.string(port.shape_text[i - 1]) end
  print(("%s[%s]"):format(ffi.string(port.name), table.concat(sizes, ", ")))
  return port
end

assert(#arg >= 2, "usage: run_program.lua MODEL NUMBER...")
local loaded = ffi.new("TilestitchProgram*[1]")
check(C.tilestitch_load(arg[1], ffi.new("TilestitchOption", "threads", "2"), 1, loaded))
local program = loaded[0]

local from, to = only_port(C.tilestitch_inputs, program), only_port(C.tilestitch_outputs, program)
assert(from.ndim == 2 and from.shape[1] > 0, "the input is not [rows, width]")
assert(to.dtype.code == C.kDLFloat and to.dtype.bits == 32, "the result is not f32")

local count, width = #arg - 1, tonumber(from.shape[1])
assert(count % width == 0, "the numbers do not fill whole rows")
local numbers, shape = ffi.new("float[?]", count), ffi.new("int64_t[2]", count / width, width)
for i = 1, count do numbers[i - 1] = tonumber(arg[i + 1]) end
local input = ffi.new("DLTensor", {
  data = numbers, device = { C.kDLCPU, 0 }, ndim = 2, dtype = { C.kDLFloat, 32, 1 }, shape = shape,
})

local results = ffi.new("DLManagedTensor*[1]")
check(C.tilestitch_run(program, nil, input, 1, results, 1))
local tensor, elements = results[0].dl_tensor, 1
for i = 0, tensor.ndim - 1 do elements = elements * tonumber(tensor.shape[i]) end
for i = 0, elements - 1 do print(("%f"):format(ffi.cast("float*", tensor.data)[i])) end

results[0].deleter(results[0])
C.tilestitch_free_program(program)

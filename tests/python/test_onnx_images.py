"""ONNX's operators on images, at sizes that vary, against ONNX Runtime."""

import numpy as np
import pytest
import torch
from onnx_models import assert_same, check, floats, model_of, reference, saved

import tilestitch

IMAGES = [(floats(2, 3, 7, 10),), (floats(1, 3, 12, 5),)]


def f32(*numbers):
    return np.array(numbers, np.float32)


def on_images(nodes, opset=21, inputs="", **weights):
    return model_of(f"g (float[n,3,h,w] x{inputs}) => (y) {{ {nodes} }}", opset, **weights)


def check_one_plan(model, folder, first, *others, tolerance=1e-5):
    program = check(model, folder, first, tolerance=tolerance)
    before = tilestitch.stats()
    for inputs in others:
        assert_same(program(*inputs), reference(folder / "model.onnx", *inputs), tolerance)
    assert tilestitch.stats() == before


def mapped(how):
    return f'coordinate_transformation_mode = "{how}"'


@pytest.mark.parametrize(
    ("attributes", "scales"),
    [
        (f'nearest_mode = "floor", {mapped("asymmetric")}', (2, 3)),
        ('nearest_mode = "ceil"', (2, 0.7)),
        ('mode = "linear"', (2, 1.5)),
        (f'mode = "linear", {mapped("half_pixel_symmetric")}', (1 / 3, 1.3)),
        (f'mode = "cubic", exclude_outside = 1, {mapped("align_corners")}', (2, 0.5)),
        ('mode = "linear", antialias = 1', (0.4, 0.5)),
    ],
)
def test_resize_by_constant_scales(tmp_path, attributes, scales):
    model = on_images(f'y = Resize <{attributes}> (x, "", scales)', scales=f32(1, 1, *scales))
    check_one_plan(model, tmp_path, *IMAGES)


@pytest.mark.parametrize("attributes", ['mode = "nearest"', 'mode = "cubic", antialias = 1'])
def test_resize_to_the_shape_of_another_tensor(tmp_path, attributes):
    nodes = f'sizes = Shape(like) y = Resize <{attributes}> (x, "", "", sizes)'
    calls = [(*IMAGES[0], floats(2, 3, 3, 13)), (*IMAGES[1], floats(1, 3, 5, 2))]
    check_one_plan(on_images(nodes, inputs=", float[n,3,a,b] like"), tmp_path, *calls)


@pytest.mark.parametrize(
    ("node", "opset", "scales"),
    [
        ('Upsample <mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]> (x)', 7, ()),
        ("Upsample (x, scales)", 9, (2, 2.5)),
        ("Resize (x, scales)", 10, (0.6, 2)),
    ],
)
def test_resize_in_old_opsets(tmp_path, node, opset, scales):
    check(on_images(f"y = {node}", opset, scales=f32(1, 1, *scales)), tmp_path, *IMAGES)


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Conv2d(16, 16, 3, padding=1) for _ in range(3))

    def forward(self, x):
        resize = torch.nn.functional.interpolate
        large = resize(self.layers[0](x), scale_factor=2)
        large = large + resize(self.layers[1](x), size=large.shape[2:], mode="bilinear")
        return torch.nn.functional.pixel_shuffle(self.layers[2](large) + large, 2)


@pytest.mark.filterwarnings("ignore")
def test_an_exported_decoder(tmp_path):
    path = tmp_path / "model.onnx"
    axes = {"x": {0: "n", 2: "h", 3: "w"}}
    example = (torch.zeros(1, 16, 4, 4),)
    torch.onnx.export(Decoder(), example, path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    program = tilestitch.load(path, tune="off")
    for x in floats(2, 16, 5, 9), floats(1, 16, 8, 3):
        assert_same(program(x), reference(path, x))


@pytest.mark.parametrize(
    ("mode", "padding"), [("linear", "reflection"), ("nearest", "zeros"), ("cubic", "border")]
)
def test_grid_sample(tmp_path, mode, padding):
    node = f'y = GridSample <mode = "{mode}", padding_mode = "{padding}"> (x, grid)'
    calls = [(x, floats(len(x), 4, 3 + len(x), 2)) for (x,) in IMAGES]
    check_one_plan(on_images(node, inputs=", float[n,a,b,2] grid"), tmp_path, *calls)


@pytest.mark.parametrize("attributes", ["sampling_ratio = 0", 'sampling_ratio = 2, mode = "max"'])
def test_roi_align_with_regions_of_any_size(tmp_path, attributes):
    node = f"y = RoiAlign <output_height = 2, output_width = 3, {attributes}> (x, regions, images)"
    regions = f32([0, 1, 9, 6], [2, 2, 2.5, 3], [-4, -3, 14, 9], [1, 1, 1, 1])
    calls = [
        (*IMAGES[0], regions, np.array([1, 0, 1, 0])),
        (*IMAGES[1], regions[1:2], np.array([0])),
    ]
    model = on_images(node, inputs=", float[r,4] regions, int64[r] images")
    check_one_plan(model, tmp_path, *calls)


def test_deformable_convolution_with_groups(tmp_path):
    model = model_of(
        """g (float[n,4,h,w] x, float[n,24,a,b] offsets, float[n,12,a,b] mask) => (y) {
          y = DeformConv <group = 2, offset_group = 2, pads = [1, 1, 1, 1], strides = [2, 1]>
            (x, weight, offsets, bias, mask) }""",
        weight=floats(6, 2, 3, 2),
        bias=floats(6),
    )
    calls = [
        (floats(n, 4, h, w), *(floats(n, it, (h + 1) // 2, w + 1) for it in (24, 12)))
        for n, h, w in [(2, 5, 4), (1, 8, 3)]
    ]
    check(model, tmp_path, *calls)


def test_blocks(tmp_path):
    nodes = """
      cropped = CenterCropPad <axes = [2, 3]> (x, sizes)
      deep = SpaceToDepth <blocksize = 2> (cropped)
      normal = LRN <size = 3, alpha = 0.5> (deep)
      y = DepthToSpace <blocksize = 2, mode = "CRD"> (normal)"""
    check_one_plan(on_images(nodes, sizes=np.array([10, 8])), tmp_path, *IMAGES)


def test_an_image_must_fill_its_blocks(tmp_path):
    program = check(
        on_images("y = SpaceToDepth <blocksize = 2> (x)"), tmp_path, (floats(1, 3, 4, 6),)
    )
    with pytest.raises(tilestitch.UserError, match="multiple of 2"):
        program(floats(1, 3, 5, 6))


def test_average_pool_counts_no_overhang_as_in_pytorch(tmp_path):
    attributes = "kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, count_include_pad = 1"
    check(on_images(f"y = AveragePool <{attributes}> (x)"), tmp_path, *IMAGES)
    dilated = on_images(f"y = AveragePool <{attributes}, dilations = [2, 2]> (x)")
    with pytest.raises(tilestitch.UserError, match="runtimes differ"):
        check(dilated, tmp_path, *IMAGES)


@pytest.mark.parametrize("most", [3, 2**62])
def test_non_max_suppression(tmp_path, most):
    model = model_of(
        """g (float[n,b,4] boxes, float[n,c,b] scores) => (y) {
          y = NonMaxSuppression (boxes, scores, most, overlap, least) }""",
        most=np.array([most]),
        overlap=f32(0.2),
        least=f32(0.5),
    )
    calls = [(floats(2, 300, 4), floats(2, 3, 300)), (floats(1, 9, 4), floats(1, 1, 9).round())]
    check_one_plan(model, tmp_path, *calls, (floats(1, 9, 4), floats(1, 2, 9) - 9))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('Resize (x, "", short)', "a list of 4 numbers"),
        ('Resize (x, "", zeros)', "a scale cannot be 0"),
        ("Resize (x)", "either scales or sizes"),
        (f'Resize <{mapped("tf_crop_and_resize")}> (x, "", ones)', "no region"),
        ("DepthToSpace <blocksize = 2> (x)", "multiple of 4"),
        ("LRN <size = 0> (x)", "must be from 1"),
        ("GridSample (x, ones)", "at least 4 axes"),
    ],
)
def test_malformed_nodes_are_refused(tmp_path, node, message):
    model = on_images(f"y = {node}", short=f32(2, 2), zeros=f32(0, 0, 0, 0), ones=f32(1, 1, 1, 1))
    with pytest.raises(tilestitch.UserError, match=message):
        tilestitch.load(saved(model, tmp_path))(*IMAGES[0])

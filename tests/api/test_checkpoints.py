import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import anyfold as af
from anyfold.formats import Block, Table
from tests.ops.blocks import sample

safetensors = pytest.importorskip("safetensors")
safetensors_numpy = pytest.importorskip("safetensors.numpy")

X = sample(6, 71)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_weights_are_views_of_the_file(path):
    names = ("float32", "bfloat16", "float8_e4m3fn", "int8", "bool")
    written = {name: X.astype(getattr(ml_dtypes, name, name)) for name in names}
    written |= {"empty": X[:0], "scalar": np.array(2.5)}
    safetensors_numpy.save_file(written, path)
    loaded = af.load_safetensors(path)
    assert loaded.keys() == written.keys()
    for name, array in loaded.items():
        np.testing.assert_array_equal(array, written[name], strict=True)
        assert not (array.flags.writeable or array.flags.owndata)


def test_packed_fp4(path):
    packed = np.full((2, 3), 0x72, "uint8")
    spec = safetensors.TensorSpec(
        dtype="float4_e2m1fn_x2", shape=packed.shape, data_ptr=packed.ctypes.data, data_len=6
    )
    safetensors.serialize_file({"w": spec}, path)
    assert af.load_safetensors(path)["w"].tolist() == [[1, 6] * 3] * 2


def test_published_layouts_come_back_whole(path):
    mx, nv = af.cast(X[:, :64], "mxfp4"), af.cast(X[:, :64], "nvfp4")
    parts = {"up_blocks": mx.codes.reshape(6, 2, 16), "up_scales": af.bits(mx.scales)}
    parts |= {"weight": nv.codes, "weight_scale": nv.scales}
    parts |= {"weight_scale_2": np.array(nv.tensor_scale), "odd_blocks": X, "odd_scales": X}
    safetensors_numpy.save_file(parts, path)
    loaded = af.load_safetensors(path)
    assert list(loaded) == ["odd_blocks", "odd_scales", "up", "weight"]
    assert np.all(loaded["up"] == mx) and np.all(loaded["weight"] == nv)


def test_any_tensor_is_written_and_read_back(path):
    book = Table("checkpoint_book", [-1, 0, 0.1, 3])
    written = {
        "nvfp4": af.cast(X, "nvfp4"),
        "turned": af.cast(X, "mxfp4", packing="high_first").T,
        "book": af.from_bits(np.arange(4, dtype="uint8"), Block(book), scales=2),
        "posit": af.cast(X, "posit16")[::2],
        "fp6": X.astype(ml_dtypes.float6_e2m3fn),
        "swapped": X.astype(">f4").T,
    }
    af.save_safetensors(written, path, {"licence": "none"})
    af.save_safetensors(af.load_safetensors(path), path, {"licence": "none"})  # over its own map
    loaded = af.load_safetensors(path)
    assert loaded.keys() == written.keys()
    for name, value in written.items():
        assert type(loaded[name]) is type(value) and loaded[name].dtype.name == value.dtype.name
        np.testing.assert_array_equal(np.asarray(loaded[name], float), np.asarray(value, float))
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata()["licence"] == "none"
        assert file.get_slice("nvfp4_scale").get_dtype() == "F8_E4M3"


def test_names_that_clash(path):
    with pytest.raises(ValueError, match="w_scale"):
        af.save_safetensors({"w": af.cast(X, "mxfp4"), "w_scale": X}, path)


def test_broken_files(path):
    with pytest.raises(FileNotFoundError):
        af.load_safetensors(path)
    af.save_safetensors({"w": af.cast(X, "mxfp4")}, path)
    whole = path.read_bytes()
    for broken in (
        b"",
        whole[:20],
        whole[:-1],
        whole + b"0",
        whole.replace(b"[6, 71]", b"[6, 99]"),
    ):
        path.write_bytes(broken)
        with pytest.raises(ValueError, match="cannot read"):
            af.load_safetensors(path)


def compare_formats(*args):
    script = Path(__file__).parents[2] / "examples" / "compare_formats.py"
    return subprocess.run([sys.executable, script, *args], capture_output=True, text=True)


def test_the_example_compares_formats(path):
    pytest.importorskip("matplotlib"), pytest.importorskip("tqdm")
    af.save_safetensors({"layer.weight": X, "bias": X[0]}, path)
    done = compare_formats(path, "--formats", "mxfp4", "--chart", path.with_suffix(".svg"))
    assert done.returncode == 0, done.stderr
    noise = X - np.asarray(af.cast(X, "mxfp4"))
    expected = 10 * np.log10(np.sum(X**2) / np.sum(noise**2))
    assert done.stdout.splitlines()[1].split() == ["layer.weight", f"{expected:.1f}"]
    assert path.with_suffix(".svg").stat().st_size

    path.write_bytes(path.read_bytes()[:-9])
    for source in (path, path.with_name("missing.safetensors")):
        done = compare_formats(source)
        assert done.returncode == 1 and len(done.stderr.splitlines()) == 1

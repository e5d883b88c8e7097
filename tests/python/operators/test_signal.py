"""Fourier transforms against NumPy in float64."""

import numpy as np
import pytest

import sprat
from helpers import check, make_model, node, run_sprat

TOLERANCE = {np.float32: 2e-7, np.float64: 1e-14}


def as_complex(x):
    return x[..., 0] + (
        1j * x[..., 1].astype(np.float64) if x.shape[-1] == 2 else 0j * np.float64(1)
    )


def as_parts(z, dtype):
    parts = [z.real, z.imag] if np.iscomplexobj(z) else [z]
    return np.stack(parts, axis=-1).astype(dtype)


@pytest.mark.parametrize("length", [*range(1, 34), 49, 97, 210, 256, 400, 1009, 4096, 30011])
def test_dft_of_any_length(length):
    rng = np.random.default_rng(length)
    for transform, parts, inverse, onesided in [
        (np.fft.fft, rng.integers(1, 3), 0, 0),
        (np.fft.ifft, 2, 1, 0),
        (lambda z, **where: np.fft.rfft(z.real, **where), 1, 0, 1),
        (np.fft.irfft, 2, 1, 1),
    ]:
        dtype = [np.float32, np.float64][rng.integers(2)]
        shape = [rng.integers(1, 12 if length < 1000 else 2), rng.integers(1, 3)]
        axis = int(rng.integers(3))
        shape.insert(axis, max(1, length + rng.integers(-3, 4)))
        x = rng.standard_normal([*shape, parts]).astype(dtype)
        expected = transform(as_complex(x).astype(np.complex128), n=length, axis=axis)
        dft = node("DFT", "x n axis", inverse=inverse, onesided=onesided)
        model = make_model(dft, {"x": x}, constants={"n": length, "axis": axis - 4})
        check(model, {"x": x}, [as_parts(expected, dtype)], TOLERANCE[dtype])


@pytest.mark.parametrize("seed", range(20))
def test_stft(seed):
    rng = np.random.default_rng(seed)
    length, hop, onesided = int(rng.integers(1, 70)), int(rng.integers(1, 40)), seed % 2
    x = rng.standard_normal((2, length + rng.integers(300), 2 - onesided), np.float32)
    window = rng.random(length, np.float32) if seed % 3 else np.ones(length, np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, axis=1)[:, ::hop]
    expected = np.fft.fft(frames.astype(np.complex128) * window)
    expected = expected[..., : length // 2 + 1] if onesided else expected
    inputs = ["x hop _ length", "x hop window", "x hop window length"][seed % 3]
    model = make_model(
        node("STFT", inputs, onesided=onesided),
        {"x": (np.float32, ["B", "T", 2 - onesided])},
        constants={"hop": hop, "window": window, "length": length},
    )
    check(model, {"x": x}, [as_parts(expected, np.float32)], 2e-7)


def test_signals_do_not_leak_into_each_other():
    x = np.ones((5, 13, 1), np.float32)
    x[2, 3] = np.nan
    (y,) = run_sprat(make_model(node("DFT", "x"), {"x": x}), {"x": x})
    assert np.isnan(y).any(axis=(1, 2)).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize(
    ("op", "inputs", "number", "message"),
    [
        ("DFT", "x n", 0, "length is 0"),
        ("DFT", "x _ n", 2, "last axis"),
        ("STFT", "x n", -1, "frame step is -1"),
        ("STFT", "x n _ n", 9, "shorter than a frame"),
    ],
)
def test_bad_parameters_are_refused(op, inputs, number, message):
    feeds = {"x": np.ones((1, 8, 1), np.float32), "n": np.array(number)}
    with pytest.raises(sprat.Error, match=message):
        run_sprat(make_model(node(op, inputs), feeds), feeds)


def test_mel_edges_past_the_spectrum_are_refused():
    numbers = [8, 16, 8000, np.float32(0), np.float32(90000)]
    feeds = {name: np.array(number) for name, number in zip("abcde", numbers, strict=True)}
    with pytest.raises(sprat.Error, match="half the sample rate"):
        run_sprat(make_model(node("MelWeightMatrix", list(feeds)), feeds), feeds)


def test_hamming_window_takes_coefficients():
    feeds = {"n": np.array(12)}
    model = make_model(node("HammingWindow", "n", periodic=0), feeds, opset=29)
    check(model, feeds, [np.hamming(12).astype(np.float32)])

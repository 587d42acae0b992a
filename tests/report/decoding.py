"""Recovering notes from saved audio and images, so that tests can check their content."""

import wave
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_rgb
from PIL import Image
from scipy import ndimage

MIN_RECTANGLE_PIXELS = 3  # in width and in height; thinner shapes are lines or text


class Rectangle(NamedTuple):
    """A bounding box in pixels. `right` is exclusive, and `y` is the centre, increasing upwards."""

    left: int
    right: int
    y: float


def read_wav(path):
    """Return the samples of a 16-bit mono WAV file as floats, and its sample rate."""
    with wave.open(str(path)) as reader:
        assert (reader.getnchannels(), reader.getsampwidth()) == (1, 2)
        frames = reader.readframes(reader.getnframes())
        return np.frombuffer(frames, np.int16).astype(float), reader.getframerate()


def select_samples(samples, sample_rate, start_seconds, stop_seconds):
    return samples[round(start_seconds * sample_rate) : round(stop_seconds * sample_rate)]


def estimate_pitch(samples, sample_rate, start_seconds, stop_seconds):
    """Return the MIDI pitch nearest to the strongest frequency in an interval."""
    excerpt = select_samples(samples, sample_rate, start_seconds, stop_seconds)
    # Padded to one second, so that bin i is at i Hz.
    spectrum = abs(np.fft.rfft(excerpt * np.hanning(len(excerpt)), sample_rate))
    return round(69 + 12 * np.log2(spectrum.argmax() / 440))


def read_pixels(path):
    """Return an image as a (height, width, 3) array of RGB values from 0 to 255."""
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"), int)


def match_colour(path, colour, opacity=1.0):
    """Return the (height, width) mask of the pixels that show `colour` drawn over white."""
    expected = 255 * (opacity * np.array(to_rgb(colour)) + 1 - opacity)
    return (abs(read_pixels(path) - expected) <= 2).all(axis=2)


def find_rectangles(path, colour, opacity=1.0):
    """Return the solid shapes of one matplotlib colour in an image, from left to right."""
    mask = match_colour(path, colour, opacity)
    solid = ndimage.binary_opening(mask, np.ones((MIN_RECTANGLE_PIXELS, MIN_RECTANGLE_PIXELS)))
    labels, _ = ndimage.label(solid)
    return sorted(
        Rectangle(columns.start, columns.stop, len(mask) - (rows.start + rows.stop) / 2)
        for rows, columns in ndimage.find_objects(labels)
    )


def assert_proportional(pixels, values, tolerance_pixels=2):
    """Assert that the coordinates `pixels` are an increasing linear function of `values`."""
    slope, intercept = np.polyfit(values, pixels, 1)
    assert slope > 0
    np.testing.assert_allclose(pixels, slope * np.array(values) + intercept, atol=tolerance_pixels)
